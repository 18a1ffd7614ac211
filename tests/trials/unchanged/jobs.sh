#!/bin/bash
# With job control, a shell gives up on a child that it sees stopped.
set -em
echo kept > early.txt
trap 'echo saved > late.txt; exit 1' TERM
setsid -f sh -c 'while [ ! -e "$0" ]; do sleep 0.05; done' "$1"
echo pid=$$
sum=0
for step in $(seq 200); do
    sum=$(((sum * 31 + step) % 1000003))
    [ -e "$1" ] || sleep 0.05
done
until [ -e "$1" ]; do sleep 0.05; done
echo result=$sum
