"""Products in one Mosaic GPU kernel, so that no kernel value reaches memory."""
