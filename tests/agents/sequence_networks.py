"""Networks of a user's own, for `agent.network`."""

import torch


class Recurrent(torch.nn.Module):
    def __init__(self, observations, sequence):
        super().__init__()
        self.gru, self.rest = torch.nn.GRU(sequence[1], 8, batch_first=True), torch.nn.Linear(observations, 8)

    def forward(self, observation, sequence):
        return torch.cat([self.gru(sequence)[0][:, -1], self.rest(observation)], dim=1)


class Unchanged(torch.nn.Module):
    """Gives back what it is given."""

    def __init__(self, observations, sequence=None):
        super().__init__()

    def forward(self, *arguments):
        return torch.cat([one.flatten(1) for one in arguments], dim=1)


def flat(observations, width=8):
    return torch.nn.Linear(observations, width)
