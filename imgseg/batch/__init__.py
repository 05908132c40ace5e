"""What spans the layers below: segmenting with scores, comparing settings, batches."""
