"""AMU's swaps in a plain PyTorch replay loop. Makes ./digits-store, and learns two digits at a time."""

import torch

from amu.memory import Memory, Rules, Run, ingest, open_source

KEPT, THRESHOLD = 6, 0.7


def inputs(samples):
    return torch.from_numpy(samples.pixels(8)).flatten(1) / 255


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8 * 8 * 3, 100), torch.nn.ReLU(), torch.nn.Linear(100, 10))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
exemplars = {}

ingest("digits-store", open_source("digits"))
with Memory("digits-store") as memory:
    run = Run(memory, Rules([["0", "1"], ["2", "3"], ["4", "5"], ["6", "7"], ["8", "9"]], access_limit=3))
    for task, names in run:
        new = {name: inputs(task.read_class(name)) for name in names}
        halves = {name: kept[torch.randperm(KEPT)].chunk(2) for name, kept in exemplars.items()}
        training = new | {name: half for name, (half, _) in halves.items()}
        labels = torch.cat([torch.full([len(images)], int(name)) for name, images in training.items()])
        for _ in range(100):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(torch.cat([*training.values()])), labels).backward()
            optimizer.step()

        # AMU: check each old class on the half that was held out, and swap the forgotten ones, worst first.
        recall = {name: (model(half).argmax(1) == int(name)).float().mean() for name, (_, half) in halves.items()}
        grant = task.draw({name: KEPT for name in sorted(recall, key=recall.get) if recall[name] < THRESHOLD})
        exemplars |= {name: inputs(samples) for name, samples in grant.samples.items()}

        exemplars |= {name: images[:KEPT] for name, images in new.items()}
        print(f"learned {names}, swapped {list(grant.samples)}, denied {grant.denied}")
