"""The data model: images, label maps, their metadata, stacks and animations."""
