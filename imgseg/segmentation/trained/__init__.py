"""Models that users train on their own pictures, for classes or for objects.

`examples` checks the labels and chooses the working scale, `normalisation` turns any bands into
the network's input, `crops` draws augmented batches, and `trainer` fine-tunes the U-Net on them.
`model` applies the result, and `model_file` stores it.
"""
