# Reads lines of "SLOT GROUP", where no group frees the slot. When the input closes, kills the groups still listed.
trap '' HUP INT TERM
last=0
while read -r slot group; do
    eval "group$slot=$group"
    [ "$slot" -gt "$last" ] && last=$slot
done
while [ "$last" -ge 0 ]; do
    eval "group=\$group$last"
    [ -n "$group" ] && kill -s KILL -- "-$group"
    last=$((last - 1))
done
