"""Pictures of networks and results, and the graph layout that they share with the web page."""
