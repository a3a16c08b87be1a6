# Prints what a program could notice of where it runs, as NAME: VALUE. It needs only BusyBox.
probe() {
  echo "$1: $( (eval "$2") 2>/dev/null | tr '\n' ' ')"
}
can() {
  probe "$1" "if ($2) >/dev/null; then echo yes; else echo no; fi"
}
mounted() {
  awk -v at="$1" '$2 == at { split($4, options, ","); found = $3 " " options[1] } END { print found }' /proc/mounts
}

probe pid 'test $$ = 1 && echo first || echo later'
probe ids 'id -u; id -g; id -G'
probe umask umask
probe home 'echo $HOME'
probe variables 'env | cut -d = -f 1 | sort'
probe capabilities 'grep CapBnd /proc/self/status'
probe no_new_privs 'grep NoNewPrivs /proc/self/status'
probe seccomp 'grep Seccomp: /proc/self/status'
probe signals 'grep -E "SigBlk|SigIgn" /proc/self/status'
probe descriptors 'ls /proc/self/fd'
probe nofile 'ulimit -n'
probe stack 'ulimit -s'
probe oom_score_adj 'cat /proc/self/oom_score_adj'
can / 'test "$(mounted / | cut -d " " -f 2)" = rw'
for path in /proc /dev /dev/pts /dev/shm /dev/mqueue /sys /sys/fs/cgroup /run; do
  probe "$path" "mounted $path; stat -c %a $path"
done
can shm_size 'test "$(df -k /dev/shm | awk "NR == 2 { print \$2 }")" = 65536'
for device in null zero full random urandom tty fuse net/tun; do
  probe "/dev/$device" "stat -Lc '%t:%T %a' /dev/$device"
done
can /dev/ptmx 'exec 3<>/dev/ptmx'
for link in fd stdin stdout stderr core; do
  can "/dev/$link" "test -L /dev/$link"
done
can stdout 'echo >/dev/stderr'
can /proc/sys 'grep -q " /proc/sys " /proc/mounts'
can /proc/keys 'test -c /proc/keys'
probe ip_unprivileged_port_start 'cat /proc/sys/net/ipv4/ip_unprivileged_port_start'
probe ping_group_range 'cat /proc/sys/net/ipv4/ping_group_range'
can loopback 'ip link show lo | grep -q UP'
for file in /etc/hosts /etc/hostname /etc/resolv.conf /etc/mtab /tmp; do
  can "$file" "test -e $file"
done
probe run_files 'stat -c "%n %a %u:%g" /run/app /run/app/seed; cat /run/app/seed; readlink /run/app/link'
probe owners 'stat -c "%n %a %u:%g" / /bin/sh /etc/passwd'
