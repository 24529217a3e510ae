int report();

int main() { return report(); }
