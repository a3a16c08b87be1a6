// Command bench times Quoll against its peers. They take turns in one run, and the result is their
// ratio, because a time alone says more about the machine than about Quoll. It runs in namespaces of
// its own, with no way out.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/testbed/sealed"
)

type bench struct {
	// built has the installation, the probe, the Debian image and the guest's packages.
	built, folder string
	// sources has real source files, for the repositories.
	sources string
	rounds  int
	only    *regexp.Regexp

	accel  string
	rows   []row
	traces []string
	peer   *peerVM
}

// groups are run in this order.
var groups = []struct {
	name string
	run  func(*bench) error
}{
	{"start", (*bench).starts},
	{"exec", (*bench).execs},
	{"mcp", (*bench).sandboxes},
	{"agent", (*bench).firstRequest},
	{"status", (*bench).statuses},
	{"files", (*bench).files},
	{"clone", (*bench).clones},
	{"tcp", (*bench).transfers},
	{"netd", (*bench).netdNatively},
	{"restart", (*bench).netdRestart},
	{"keys", (*bench).keys},
	{"idle", (*bench).idle},
	{"cache", (*bench).givingBack},
	{"many", (*bench).many},
	{"top", (*bench).top},
	{"journal", (*bench).ageing},
}

func main() {
	log.SetFlags(0)
	b := &bench{only: regexp.MustCompile("")}
	flag.IntVar(&b.rounds, "rounds", 5, "how often each side runs")
	flag.Func("only", "run the groups that match this `REGEXP`", func(text string) (err error) {
		b.only, err = regexp.Compile(text)
		return err
	})
	flag.StringVar(&b.sources, "sources", "", "make repositories of the files in this `DIR`, such as Go's own source")
	chart := flag.String("chart", "", "draw the figures that have a target in this SVG `FILE`")
	flag.Parse()
	if flag.NArg() != 1 || b.rounds < 1 {
		log.Fatal("usage: bench [-rounds N] [-only REGEXP] [-chart FILE] -sources DIR BUILD-FOLDER")
	}
	if os.Getpid() != 1 {
		os.Exit(seal())
	}
	b.folder = os.Getenv("TMPDIR")
	var err error
	if b.built, err = filepath.Abs(flag.Arg(0)); err == nil {
		err = sequence(sealed.Furnish, b.run)()
	}
	if err = cmp.Or(b.print(), err); err == nil && *chart != "" {
		err = os.WriteFile(*chart, b.chart(), 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// seal runs this program again as the first process of new namespaces. All that it starts ends with it.
func seal() int {
	runtime.LockOSThread()
	self, err := os.Executable()
	if err != nil {
		log.Fatal(err)
	}
	folder, err := os.MkdirTemp("/var/tmp", "quoll-bench-")
	if err != nil {
		log.Fatal(err)
	}
	if err := os.Chmod(folder, 0o755); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // It reaches the child too, and then the folder goes.
	env := []string{
		"TMPDIR=" + folder, "HOME=" + folder, "PATH=" + os.Getenv("PATH") + ":/usr/sbin:/usr/lib/qemu:/usr/libexec",
	}
	attr := &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}, Sys: sealed.Namespaces()}
	status, err := sealed.Run(append([]string{self}, os.Args[1:]...), attr)
	if err != nil {
		log.Print("the benchmark needs root, or unprivileged user namespaces: ", err)
		return 1
	}
	return status
}

func (b *bench) run() error {
	probe, err := os.ReadFile(b.built + "/probe")
	if err != nil {
		return err
	}
	if err := os.Mkdir(b.path("share"), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(b.path("share/probe"), probe, 0o755); err != nil {
		return err
	}
	if err := sequence(
		b.quoll("image", "import", b.built+"/debian.tar", "debian"),
		b.quoll("create", "kept", "--image", "debian", "--share", b.path("share")+":/share:rw",
			"--private", "/private"),
		b.quoll("start", "kept"),
		b.inGuest("/", "cp /share/probe /bin"),
	)(); err != nil {
		return err
	}
	b.accel, _, _ = strings.Cut(b.qemuOptions()["-accel"], ",")
	if b.accel == "" {
		return errors.New("the benchmark needs QEMU")
	}
	for _, group := range groups {
		if !b.only.MatchString(group.name) {
			continue
		}
		log.Print("Measuring: ", group.name)
		if err := group.run(b); errors.Is(err, exec.ErrNotFound) {
			b.rows = append(b.rows, row{work: group.name, note: "not run: " + err.Error()})
		} else if err != nil {
			return fmt.Errorf("%s: %w", group.name, err)
		}
	}
	return nil
}

func (b *bench) path(name string) string { return filepath.Join(b.folder, name) }

// job is one piece of work.
type job func() error

// sequence returns a job that runs others in order, and stops at the first error.
func sequence(jobs ...job) job {
	return func() (err error) {
		for i := 0; i < len(jobs) && err == nil; i++ {
			err = jobs[i]()
		}
		return err
	}
}

func (j job) times(count int) job { return sequence(slices.Repeat([]job{j}, count)...) }

func (b *bench) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = b.folder, append(os.Environ(), "QUOLL_HOME="+b.path("state"))
	return cmd
}

func (b *bench) output(program string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := b.command(program, args...)
	cmd.Stderr = &stderr
	defer time.AfterFunc(10*time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), err, output, &stderr)
	}
	return output, err
}

func (b *bench) program(name string, args ...string) job {
	return func() error {
		_, err := b.output(name, args...)
		return err
	}
}

func (b *bench) quollPath() string { return b.built + "/prefix/bin/quoll" }

func (b *bench) quoll(args ...string) job { return b.program(b.quollPath(), args...) }

func (b *bench) inGuest(folder, script string) job {
	return b.quoll("exec", "-n", "-w", folder, "kept", "sh", "-ec", script)
}

// processes is empty for a VM that does not run.
func (b *bench) processes(name string) map[string]int {
	inspected, _ := b.output(b.quollPath(), "inspect", "--json", name)
	var vm struct{ Processes map[string]int }
	_ = json.Unmarshal(inspected, &vm)
	return vm.Processes
}

// qemuOptions returns the kept VM's QEMU under "", the first value of each of its options, and its NIC under "nic".
func (b *bench) qemuOptions() map[string]string {
	cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", b.processes("kept")["hypervisor"]))
	args := strings.Split(string(cmdline), "\x00")
	options := map[string]string{"": args[0]}
	for i := len(args) - 2; i > 0; i-- {
		options[args[i]] = args[i+1]
		if strings.HasPrefix(args[i], "virtio-net-device") {
			options["nic"] = args[i]
		}
	}
	return options
}

// bareQEMU returns a program and the arguments for the machine and kernel that the kept VM really has, with no jail or
// device.
func (b *bench) bareQEMU(initramfs, kernelArgs string) (string, []string) {
	ours := b.qemuOptions()
	args := []string{
		"-nodefaults", "-no-reboot", "-display", "none", "-kernel", b.built + "/prefix/share/quoll/kernel/vmlinux",
		"-initrd", initramfs, "-append", kernelArgs,
	}
	for _, option := range []string{"-machine", "-global", "-accel", "-cpu", "-smp", "-m"} {
		args = append(args, option, ours[option])
	}
	return ours[""], args
}

// kernelArgs are those of a VM that was booted, less the one that peers' NICs could not follow.
func (b *bench) kernelArgs() (string, error) {
	args, err := b.output(b.quollPath(), "exec", "-n", "kept", "cat", "/proc/cmdline")
	return strings.TrimSpace(strings.ReplaceAll(string(args), agentwire.LargeFramesArgument, "")), err
}
