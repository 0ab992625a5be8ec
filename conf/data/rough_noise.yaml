name: rough_noise
