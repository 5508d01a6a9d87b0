# Every run writes curves.csv and curves.png. The other files add a logger beside them.
{}
