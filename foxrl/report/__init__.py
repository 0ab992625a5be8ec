"""Output for people: the console, TensorBoard, the HTML report and CSV files."""
