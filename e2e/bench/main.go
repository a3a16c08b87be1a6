// Command bench times Quoll against a peer. The two take turns in one run, and the result is their
// ratio, because a time alone says more about the machine than about Quoll.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"quoll/e2e/internal/mock"
)

// A contest is one piece of work, done both ways.
type contest struct {
	work, peerName string
	ours, peer     func() error
	prepare        func() error // if set, comes before ours and is not timed
}

type bench struct {
	prefix, folder, accel string
}

func main() {
	log.SetFlags(0)
	rounds := flag.Int("rounds", 5, "how often each side runs")
	if flag.Parse(); flag.NArg() != 3 || *rounds < 1 {
		log.Fatal("usage: bench [-rounds N] PREFIX PROBE DEBIAN.TAR")
	}
	if err := run(flag.Arg(0), flag.Arg(1), flag.Arg(2), *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(prefix, probe, debian string, rounds int) error {
	folder, err := os.MkdirTemp("", "quoll-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	share := filepath.Join(folder, "share")
	if err := os.Mkdir(share, 0o755); err != nil {
		return err
	}
	b := &bench{prefix: prefix, folder: folder}
	source := endless{make(chan bool, 1)}
	server, err := mock.Serve("127.0.0.1", source)
	if err != nil {
		return err
	}
	defer server.Close()
	keyed, err := serveKeyedOrigin()
	if err != nil {
		return err
	}
	defer keyed.Close()
	flags, err := keyed.prepare(b)
	if err != nil {
		return err
	}
	if err := b.quoll("image", "import", debian, "debian")(); err != nil {
		return err
	}
	flags = append(flags, "--image", "debian", "--share", share+":/share:rw", "--allow", fmt.Sprint("host:", server.Port))
	if err := b.quoll(append([]string{"create", "kept"}, flags...)...)(); err != nil {
		return err
	}
	defer func() { _ = b.quoll("rm", "-f", "kept")() }() // Its folder goes in any case.
	if err := b.quoll("start", "kept")(); err != nil {
		return err
	}
	if err := errors.Join(exec.CommandContext(context.Background(), "cp", probe, share+"/probe").Run(), b.quoll("exec", "-n", "kept", "cp", "/share/probe", "/")()); err != nil {
		return err
	}
	bare, err := b.bareQEMU()
	if err != nil {
		return err
	}
	repositories, err := b.repositories(share)
	if err != nil {
		return err
	}
	inGuest := b.inGuest
	const (
		smallFiles = "mkdir d; for i in $(seq 300); do echo $i >d/$i; done; cat d/* >/dev/null; rm -r d"
		largeFile  = "dd if=/dev/zero of=f bs=1M count=32 conv=fsync; rm f"
	)
	if err := b.ageing(rounds); err != nil {
		return err
	}
	return report(b.accel, rounds, append(repositories,
		contest{"run -- true, start to exit", "bare QEMU, same kernel, no init", b.quoll("run", "-n", "--", "true"), bare, nil},
		contest{"300 small files in a share", "the guest's own disk", inGuest("/share", smallFiles), inGuest("/root", smallFiles), nil},
		contest{"32 MiB written to a share", "the guest's own disk", inGuest("/share", largeFile), inGuest("/root", largeFile), nil},
		b.netdRestart(source, server.Port),
		keyed.contest(b, "1,000 requests with a key, on one connection", "/", 1000),
		keyed.contest(b, "32 MiB downloaded with a key", "/large", 1),
	)...)
}

func (b *bench) command(program string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "QUOLL_HOME=" + filepath.Join(b.folder, "state")}
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, output)
	}
	return output, err
}

func (b *bench) quoll(args ...string) func() error {
	return func() error {
		_, err := b.command(filepath.Join(b.prefix, "bin/quoll"), args...)
		return err
	}
}

func (b *bench) inGuest(folder, script string) func() error {
	return b.quoll("exec", "-n", "-w", folder, "kept", "sh", "-ec", script)
}

// pid returns one of the kept VM's processes.
func (b *bench) pid(role string) (int, error) {
	inspected, err := b.command(filepath.Join(b.prefix, "bin/quoll"), "inspect", "--json", "kept")
	var vm struct{ Processes map[string]int }
	if err := errors.Join(err, json.Unmarshal(inspected, &vm)); err != nil || vm.Processes[role] <= 1 {
		return 0, errors.Join(err, fmt.Errorf("the VM has no %s", role))
	}
	return vm.Processes[role], nil
}

// bareQEMU boots the kernel on the machine that the kept VM really got, with no jail, device or
// init. It ends where an init would start, so no boot of this kernel could be faster.
func (b *bench) bareQEMU() (func() error, error) {
	hypervisor, err := b.pid("hypervisor")
	if err != nil {
		return nil, err
	}
	cmdline, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", hypervisor))
	if err != nil {
		return nil, err
	}
	ours := strings.Split(string(cmdline), "\x00")
	args := []string{"-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio", "-kernel", filepath.Join(b.prefix, "share/quoll/kernel/vmlinux")}
	for _, option := range []string{"-machine", "-accel", "-cpu", "-smp", "-m", "-append"} {
		args = append(args, option, ours[slices.Index(ours, option)+1])
	}
	b.accel = ours[slices.Index(ours, "-accel")+1]
	return func() error {
		console, err := b.command(ours[0], args...)
		if err == nil && !bytes.Contains(console, []byte("Unable to mount root")) {
			err = fmt.Errorf("bare QEMU did not boot as far as init:\n%s", console)
		}
		return err
	}, nil
}

func report(accel string, rounds int, contests ...contest) error {
	fmt.Printf("Accelerator: %s. Medians of %d interleaved rounds; a ratio under 1 is in Quoll's favour.\n\n", accel, rounds)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORK\tQUOLL\tPEER\t\tRATIO\tSPREAD")
	for _, c := range contests {
		var ours, peer, ratios []float64
		for range rounds {
			if c.prepare != nil {
				if err := c.prepare(); err != nil {
					return err
				}
			}
			a, oursErr := seconds(c.ours)
			b, peerErr := seconds(c.peer)
			if err := errors.Join(oursErr, peerErr); err != nil {
				return err
			}
			ours, peer, ratios = append(ours, a), append(peer, b), append(ratios, a/b)
		}
		fmt.Fprintf(table, "%s\t%.2f s\t%.2f s\t%s\t%.2f\t%.2f to %.2f\n",
			c.work, median(ours), median(peer), c.peerName, median(ratios), slices.Min(ratios), slices.Max(ratios))
	}
	fmt.Fprintln(table)
	return table.Flush()
}

func seconds(work func() error) (float64, error) {
	start := time.Now()
	err := work()
	return time.Since(start).Seconds(), err
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
