package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/cavaliergopher/cpio"
)

// writeTrivialInitramfs writes one whose only program is BusyBox, under the names reboot, sh and true.
func (b *bench) writeTrivialInitramfs(path string) error {
	busybox, err := os.ReadFile(b.built + "/packages/bin/busybox")
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	w := cpio.NewWriter(&archive)
	header := &cpio.Header{Name: "reboot", Mode: cpio.TypeReg | 0o755, Size: int64(len(busybox))}
	if err := w.WriteHeader(header); err != nil {
		return err
	}
	if _, err := w.Write(busybox); err != nil {
		return err
	}
	for _, name := range []string{"sh", "true"} {
		const target = "reboot"
		link := cpio.Header{Name: name, Mode: cpio.TypeSymlink | 0o777, Size: int64(len(target))}
		if err := w.WriteHeader(&link); err != nil {
			return err
		}
		if _, err := w.Write([]byte(target)); err != nil {
			return err
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	return os.WriteFile(path, archive.Bytes(), 0o644)
}

func (b *bench) starts() error {
	args, err := b.kernelArgs()
	if err != nil {
		return err
	}
	if err := b.writeTrivialInitramfs(b.path("trivial")); err != nil {
		return err
	}
	// A kernel that found no init would hang here, and not pass for a fast one.
	qemu, machine := b.bareQEMU(b.path("trivial"), args+" panic=0 rdinit=/reboot -- -f")
	bare := []side{{"bare QEMU", timed(b.program(qemu, append(machine, "-serial", "null")...))}}
	run := []string{"run", "-n", "--", "true"}
	forget := func() error { return os.RemoveAll(b.path("state/templates")) }
	inspected, err := b.output(b.quollPath(), "inspect", "--json", "kept")
	if err != nil {
		return err
	}
	if !regexp.MustCompile(`"warm": ?true`).Match(inspected) {
		return errors.New("the first VM did not start from a template, so no start would be warm")
	}
	if err := b.quoll(run...)(); err != nil {
		return err
	}
	saved, err := b.saveBareGuest(args)
	if err != nil {
		return err
	}
	warmTarget := 0.3
	if saved.mapsRAM {
		warmTarget = 0.2
	}
	cold := append([]string{"QUOLL_TEMPLATES=off", b.quollPath()}, run...)
	withShare := []string{"run", "-n", "--share", "share:/share", "--", "true"}
	// An image gets a template of its own once it has been run often, as the store counts it.
	const oftenEnough = 10
	forgetRuns := func() error { return os.RemoveAll(b.path("state/templates/misses")) }
	compare := func(c ...comparison) job { return func() error { return b.compare(c...) } }
	return sequence(
		compare(comparison{
			work: "run -- true, warm, a new image", ours: timed(b.quoll(run...), forgetRuns), peers: bare,
		}),
		b.quoll(run...).times(oftenEnough),
		compare(
			comparison{
				work: "run -- true, warm", ours: timed(b.quoll(run...)), peers: bare, target: warmTarget,
				beside: []side{{"bare QEMU, restoring a shell", timed(saved.restore)}},
			},
			comparison{work: "the same, with a share", ours: timed(b.quoll(withShare...)), peers: bare},
			comparison{work: "run -- true, cold", ours: timed(b.program("env", cold...)), peers: bare, target: 1.25},
		),
		b.trace("a warm run -- true", append([]string{b.quollPath()}, run...)...),
		b.trace("a cold run -- true", cold...),
		compare(comparison{work: "run -- true, saving a template", ours: timed(b.quoll(run...), forget), peers: bare}),
	)()
}

func (b *bench) execs() error {
	peer, err := b.peerVM()
	if err != nil {
		return err
	}
	ssh := []string{
		"-F", "none", "-i", "key", "-p", fmt.Sprint(sshPort), "-S", "master", "-o", "StrictHostKeyChecking=no",
		"-o", "UserKnownHostsFile=/dev/null", "root@127.0.0.1",
	}
	if err := b.program("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")(); err != nil {
		return err
	}
	key, err := os.ReadFile(b.path("key.pub"))
	if err != nil {
		return err
	}
	const startSSHD = `mkdir -p /run/sshd /root/.ssh
		echo '%s' >/root/.ssh/authorized_keys
		echo sshd:x:100:65534::/run/sshd:/bin/false >>/etc/passwd
		sed -i '/^root/s/bash/sh/' /etc/passwd
		ssh-keygen -q -t ed25519 -N '' -f /host-key
		/usr/sbin/sshd -f /dev/null -h /host-key`
	if err := peer.sh("/", fmt.Sprintf(startSSHD, key))(); err != nil {
		return err
	}
	master := b.command("ssh", append([]string{"-M", "-N"}, ssh...)...)
	if err := master.Start(); err != nil {
		return err
	}
	defer killAndWait(master)
	if err := awaitFile(b.path("master")); err != nil {
		return err
	}
	const batch = 20
	return b.compare(comparison{
		work:   fmt.Sprint(batch, " times exec -- true"),
		ours:   timed(b.quoll("exec", "-n", "kept", "--", "true").times(batch)),
		target: 1,
		peers:  []side{{"ssh, with a master", timed(b.program("ssh", append(ssh, "-n", "true")...).times(batch))}},
	})
}

// killAndWait ends a peer. Neither error matters, since it may have ended already.
func killAndWait(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

func awaitFile(path string) (err error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if _, err = os.Stat(path); err == nil {
			break
		}
	}
	return err
}

// sum adds up a field of files in /proc, for the VM's processes that are named, or all of them.
func (b *bench) sum(vm, files, field string, roles ...string) (total float64, _ error) {
	value := regexp.MustCompile(`(?m)^` + field + `:\s+(\d+)`)
	for role, pid := range b.processes(vm) {
		paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/%s", pid, files))
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if errors.Is(err, os.ErrPermission) {
				return 0, fmt.Errorf("only root can read the memory of the supervisor and credd: %w", exec.ErrNotFound)
			}
			for _, found := range value.FindAllSubmatch(text, -1) {
				number, _ := strconv.ParseFloat(string(found[1]), 64)
				if len(roles) == 0 || slices.Contains(roles, role) {
					total += number
				}
			}
		}
	}
	return total, nil
}

// idle is alone on the host, so no page of a program is shared with another VM.
func (b *bench) idle() error {
	const quiet = 20 * time.Second
	roles := []string{"supervisor", "vmmd", "netd", "fsd", "credd"}
	if err := sequence(b.quoll("stop", "kept"), b.quoll("start", "kept"))(); err != nil {
		return err
	}
	time.Sleep(2 * time.Second)
	pids := b.processes("kept")
	switches := func() (total int) {
		for _, role := range roles {
			paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pids[role]))
			for _, path := range paths {
				var running, waiting, slices int
				text, _ := os.ReadFile(path)
				_, _ = fmt.Sscan(string(text), &running, &waiting, &slices)
				total += slices
			}
		}
		return total
	}
	time.Sleep(quiet) // Go's runtime is still giving back what the start used.
	before := switches()
	time.Sleep(quiet)
	woken := switches() - before
	kibibytes, err := b.sum("kept", "smaps_rollup", "Pss", roles...)
	b.rows = append(b.rows,
		row{
			work:   "supervisor and daemons, idle",
			peer:   "the target",
			unit:   "MiB",
			ours:   []float64{kibibytes / 1024},
			theirs: []float64{50},
			target: 1,
		},
		row{work: "the same, times woken", note: fmt.Sprint(woken, " in ", quiet)})
	return err
}

// many adds idle VMs, and at each count starts one more and measures all.
func (b *bench) many() (err error) {
	if err := b.quoll("stop", "kept")(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.quoll("start", "kept")()) }()
	var names []string
	defer func() { err = errors.Join(err, b.quoll(append([]string{"rm", "-f"}, names...)...)()) }()
	var first [2][]float64
	for _, count := range []int{1, 10, 30} {
		for len(names) < count {
			name := fmt.Sprint("vm", len(names))
			names = append(names, name)
			if err := sequence(b.quoll("create", name), b.quoll("start", name))(); err != nil {
				return fmt.Errorf("%s did not start: %w", name, err)
			}
		}
		var costs [2][]float64
		for last := names[count-1]; len(costs[0]) < b.rounds; {
			seconds, err := timed(b.quoll("start", last), b.quoll("stop", last))()
			if err != nil {
				return err
			}
			var kibibytes float64
			for _, name := range names {
				one, err := b.sum(name, "smaps_rollup", "Pss")
				if err != nil {
					return err
				}
				kibibytes += one
			}
			costs[0] = append(costs[0], seconds)
			costs[1] = append(costs[1], kibibytes/1024/float64(count))
		}
		if count == 1 {
			first = costs
			continue
		}
		b.rows = append(b.rows,
			row{
				work:   fmt.Sprint("start, among ", count, " VMs"),
				peer:   "one VM",
				unit:   "s",
				ours:   costs[0],
				theirs: first[0],
				target: 1.5,
			},
			row{
				work:   fmt.Sprint("memory for each of ", count, " VMs"),
				peer:   "one VM",
				unit:   "MiB",
				ours:   costs[1],
				theirs: first[1],
				target: 1,
			})
	}
	return nil
}
