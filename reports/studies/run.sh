#!/bin/bash
# Remakes the studies in this folder: all of them, or those named. Trials stay in $OUT.
# These are demonstrations that take minutes on one core: narrow networks, few runs, short sweeps.
set -euo pipefail
here=$(dirname "$0")
out=${OUT:-results}
cheap=(--runs 2 --threads 1 --device cpu --precision bf16 --set hidden=64 --set patience=15)
real=(--dataset chameleon "${cheap[@]}" --set epochs=100)

study() {
    case $1 in
    spectrum) ld2bench study spectrum --threads 1 --device cpu --out "$out" \
        --dataset chameleon --dataset squirrel --dataset actor --dataset tolokers \
        --dataset cora --dataset pubmed ;;
    hops) ld2bench study hops "${real[@]}" --set hops=1,2,4,8,16 --out "$out" ;;
    embeddings) ld2bench study embeddings "${real[@]}" --set rank=128 --out "$out" ;;
    precompute-scaling) ld2bench study precompute-scaling --threads 1 --device cpu --out "$out" \
        --dataset chameleon --runs 2 --set hidden=64 --set hops=4,12,20 --set width=0.2,0.6,1 ;;
    homophily) ld2bench study homophily "${cheap[@]}" --set epochs=60 --scale 0.25 \
        --set homophily=0,0.2,0.5,0.8 --out "$out" ;;
    toy) ld2bench study toy --out "$out" ;;
    *) ld2bench study "$1" "${real[@]}" --out "$out" ;;
    esac
}

[ $# -gt 0 ] || set -- spectrum convergence hops normalization precompute-scaling embeddings \
    noise toy homophily
for name; do
    study "$name"
    rm -rf "${here:?}/$name"
    mkdir "$here/$name"
    grep -v -e '^report.html$' -e '^report.tex$' "$out/studies/$name/.files" |
        tar -C "$out/studies/$name" -cf - -T - | tar -C "$here/$name" -xf -
done
