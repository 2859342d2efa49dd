"""The playground: schemas, texts and the race, in a browser on this machine."""
