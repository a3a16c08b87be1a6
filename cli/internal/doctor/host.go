package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/cgroup"
	"quoll/cli/internal/limits"
	"quoll/internal/install"
	"quoll/internal/readfile"
	"quoll/internal/tomlfile"
	"quoll/policies"
)

// read returns a kernel setting under root, or "" if the kernel has none.
func read(root, path string) string {
	data, _ := readfile.Regular(filepath.Join(root, path), readfile.MaxSystem)
	return strings.TrimSpace(string(data))
}

func (c *chart) host(ctx context.Context, root string, p Patient, t trial) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		c.add(Warn, "platform", "Quoll has been compiled for "+runtime.GOOS+"/"+runtime.GOARCH+", and its makers have not run it there", "read docs/platforms.md before you trust it")
	}
	if _, err := boot.FindMke2fs(); err != nil {
		c.problem(Fail, "mke2fs", err, "")
	}
	if runtime.GOOS != "linux" {
		return
	}
	c.kernel(root)
	c.tools(ctx)
	if cause, remedy := boot.KVMProblem(p.Home); cause == "" {
		c.ok("kvm", "/dev/kvm opens, and the CPU has hardware virtualization")
	} else if p.Limits.Defaults().Accel == "kvm" {
		c.add(Fail, "kvm", cause+", and "+limits.Path+" allows no emulation", remedy)
	} else {
		c.add(Warn, "kvm", cause+", so guests are emulated, which is slow and which QEMU does not defend as it does KVM", remedy)
	}
	c.nesting(root)
	c.landlock(landlockABI(), int(p.Limits.Require.LandlockABI))
	c.seccomp(root)
	c.yama(root, os.Geteuid() == 0)
	if t.err == nil {
		c.layer("namespaces", t.NoNamespaces, p.Limits.Requires(limits.Namespaces), namespacesRemedy(root))
		c.layer("cgroups", t.NoCgroup, p.Limits.Requires(limits.Cgroups), cgroup.Remedy)
	}
}

// A release is a version's numbers.
type release []int

var releaseSyntax = regexp.MustCompile(`(\d+)\.(\d+)(?:\.(\d+))?`)

func parseRelease(text string) release {
	r := make(release, 3)
	for i, number := range releaseSyntax.FindStringSubmatch(text + " 0.0")[1:] {
		r[i], _ = strconv.Atoi(number) // A missing one is zero.
	}
	return r
}

type advisories struct {
	Version int `toml:"version"`
	Kernel  []struct {
		ID    string   `toml:"id"`
		About string   `toml:"about"`
		Fixed []string `toml:"fixed"`
		Quoll string   `toml:"quoll"`
	} `toml:"kernel"`
}

func (c *chart) kernel(root string) {
	name := read(root, "proc/sys/kernel/osrelease")
	running := parseRelease(name)
	// Debian 12 calls every 6.1 kernel 6.1.0, and gives the upstream version elsewhere.
	if _, debian, ok := strings.Cut(read(root, "proc/sys/kernel/version"), " Debian "); ok {
		running = parseRelease(debian)
	}
	if slices.Compare(running, release{5, 19, 0}) < 0 {
		c.add(Fail, "kernel", "Linux "+name+" is too old", "upgrade to Linux 5.19 or later")
	} else {
		c.ok("kernel", "Linux "+name)
	}
	var known advisories
	if _, err := tomlfile.Decode("policies/advisories.toml", policies.Advisories, &known); err != nil {
		c.problem(Warn, "advisories", err, "install Quoll again")
	}
	for _, a := range known.Kernel {
		// The oldest fixed release of this series or a later one.
		i := slices.IndexFunc(a.Fixed, func(fix string) bool { return slices.Compare(parseRelease(fix)[:2], running[:2]) >= 0 })
		switch {
		case i < 0:
			c.ok(a.ID, fmt.Sprintf("this kernel's series is newer than all that are listed with a fix for %s", a.About))
		case slices.Compare(running, parseRelease(a.Fixed[i])) >= 0:
			c.ok(a.ID, fmt.Sprintf("%s is fixed from %s", a.About, a.Fixed[i]))
		default:
			c.add(Warn, a.ID, fmt.Sprintf("upstream %d.%d.%d has %s, though your distribution may have backported the fix. %s",
				running[0], running[1], running[2], a.About, a.Quoll),
				fmt.Sprintf("look %s up in your distribution's tracker, or upgrade to %s or later", a.ID, a.Fixed[i]))
		}
	}
}

func (c *chart) tools(ctx context.Context) {
	installation, _ := install.Find() // The trial of a jail says what is missing.
	qemu, err := boot.FindQEMU(installation.GuestArchitecture(), nil)
	var said []byte
	if err == nil {
		said, err = exec.CommandContext(ctx, qemu, "--version").Output()
	}
	version, _, _ := strings.Cut(string(said), "\n")
	switch {
	case err != nil:
		c.problem(Fail, "qemu", err, "install QEMU again")
	case slices.Compare(parseRelease(version), release{7, 2, 0}) < 0:
		c.add(Fail, "qemu", version, "install QEMU 7.2 or later")
	default:
		c.ok("qemu", version)
	}
	if _, version, err := boot.FindCloudHypervisor(ctx, nil); err == nil {
		c.ok("cloud-hypervisor", "version "+version)
	} else if !errors.Is(err, boot.ErrNotInstalled) {
		c.problem(Warn, "cloud-hypervisor", err, "remove it, or mend $"+boot.CloudHypervisorVariable)
	}
}

func (c *chart) nesting(root string) {
	for _, module := range []string{"kvm_intel", "kvm_amd"} {
		if nested := read(root, "sys/module/"+module+"/parameters/nested"); nested == "Y" || nested == "1" {
			c.add(Warn, "nested virtualization", "it is on in "+module+". Quoll's guests are not offered it, but a hypervisor that was taken over could use it",
				fmt.Sprintf("unless you need it, put `options %s nested=0` in /etc/modprobe.d/kvm.conf and reboot", module))
			return
		}
	}
	c.ok("nested virtualization", "off")
}

func (c *chart) landlock(abi, required int) {
	const remedy = "use Linux 5.19 or later, with landlock among the lsm= modules on its command line"
	switch {
	case abi < 2:
		c.add(Fail, "landlock", fmt.Sprint("Quoll needs ABI 2, and this kernel has ", abi), remedy)
	case abi < required:
		c.add(Fail, "landlock", fmt.Sprintf("%s requires ABI %d, and this kernel has %d", limits.Path, required, abi), "upgrade the kernel")
	default:
		c.ok("landlock", fmt.Sprint("ABI ", abi))
	}
}

func (c *chart) seccomp(root string) {
	if strings.Contains(read(root, "proc/sys/kernel/seccomp/actions_avail"), "user_notif") {
		c.ok("seccomp", "filters can notify the supervisor")
	} else {
		c.add(Fail, "seccomp", "filters cannot notify the supervisor", "use a kernel built with CONFIG_SECCOMP_FILTER")
	}
}

func (c *chart) yama(root string, isRoot bool) {
	const set = "`sudo sysctl kernel.yama.ptrace_scope=1`"
	switch scope := read(root, "proc/sys/kernel/yama/ptrace_scope"); {
	case scope == "1" || scope == "2" && isRoot:
		c.ok("yama", "kernel.yama.ptrace_scope is "+scope)
	case scope == "":
		c.add(Warn, "yama", "this kernel has no Yama, so any program of yours can read a guest's memory", "use a kernel with yama among its lsm= modules")
	case scope == "0":
		c.add(Warn, "yama", "kernel.yama.ptrace_scope is 0, so any program of yours can read a guest's memory", "run "+set)
	default:
		c.add(Fail, "yama", "kernel.yama.ptrace_scope is "+scope+", so the connect filter cannot read its children's addresses",
			"run "+set+"; from 3, that takes a reboot")
	}
}

func (c *chart) layer(name, missing string, required bool, remedy string) {
	switch {
	case missing == "":
		c.ok(name, "a jail was made with them")
	case required:
		c.add(Fail, name, missing+", and "+limits.Path+" requires them", remedy)
	default:
		c.add(Warn, name, missing+"; seccomp and Landlock still hold", remedy)
	}
}

func namespacesRemedy(root string) string {
	switch {
	case read(root, "proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "install the .deb, or give libexec/quoll/quoll-supervisor{,-job} an AppArmor profile with `userns,`"
	case read(root, "proc/sys/kernel/unprivileged_userns_clone") == "0":
		return "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
	}
	return "raise user.max_user_namespaces, or if this is a container, let it make namespaces"
}
