def squared(scores, labels):
    return (1 - scores.softmax(-1).gather(1, labels[:, None])[:, 0]).square()
