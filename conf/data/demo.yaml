name: demo
bars: 10080
