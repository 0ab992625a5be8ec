import torch


def small(observations):
    return torch.nn.Sequential(torch.nn.Linear(observations, 16), torch.nn.Tanh())
