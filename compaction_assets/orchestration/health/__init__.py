"""The asset `health`: the state of the whole lake, what runs have saved, and checks to alert on."""
