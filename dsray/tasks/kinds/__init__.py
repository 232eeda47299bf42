"""Recognises the kinds of problem whose targets are not one plain column: masks, boxes, queries and survival."""
