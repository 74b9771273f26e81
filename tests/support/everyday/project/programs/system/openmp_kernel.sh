#!/bin/bash
kernel=$(mktemp)
c++ -fopenmp -x c++ -o "$kernel" - <<'END'
#include <cstdio>
int main() {
    int threads = 0;
#pragma omp parallel num_threads(3) reduction(+ : threads)
    threads++;
    std::printf("%d\n", threads);
}
END
"$kernel"
rm "$kernel"
