package doctor

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/limits"
	"quoll/internal/readfile"
	"quoll/internal/tomlfile"
	"quoll/policies"
)

// The checks of the kernel read /proc and /sys under a root, which tests replace.

// readSetting returns the text of a file under root, or "" if the kernel has no such file.
func readSetting(root, path string) string {
	data, _ := readfile.Regular(filepath.Join(root, path), readfile.MaxSystem)
	return strings.TrimSpace(string(data))
}

// advisory is one kernel flaw in policies/advisories.toml.
type advisory struct {
	ID    string `toml:"id"`
	About string `toml:"about"`
	// Fixed has the first fixed release of each series, oldest first.
	Fixed []string `toml:"fixed"`
	// Quoll says what the flaw means for Quoll.
	Quoll string `toml:"quoll"`
}

func (c *checker) checkKernel(root string) {
	name := readSetting(root, "proc/sys/kernel/osrelease")
	running := parseRelease(name)
	// Debian 12 calls every 6.1 kernel 6.1.0, and gives the upstream version elsewhere.
	if _, debian, ok := strings.Cut(readSetting(root, "proc/sys/kernel/version"), " Debian "); ok {
		running = parseRelease(debian)
	}
	if running.before(release{5, 19, 0}) {
		c.add(Fail, "kernel", "Linux "+name+" is too old", "upgrade to Linux 5.19 or later")
	} else {
		c.ok("kernel", "Linux "+name)
	}
	var advisories struct {
		Version int        `toml:"version"`
		Kernel  []advisory `toml:"kernel"`
	}
	if _, err := tomlfile.Decode("policies/advisories.toml", policies.Advisories, &advisories); err != nil {
		c.addError(Warn, "advisories", err, "install Quoll again")
	}
	for _, a := range advisories.Kernel {
		c.checkAdvisory(a, running)
	}
}

func (c *checker) checkAdvisory(a advisory, running release) {
	// The fix that counts is the oldest of this series or a later one.
	i := slices.IndexFunc(a.Fixed, func(fix string) bool { return !parseRelease(fix).before(running.series()) })
	switch {
	case i < 0:
		c.ok(a.ID, "this kernel's series is newer than all that are listed with a fix for "+a.About)
	case running.before(parseRelease(a.Fixed[i])):
		text := fmt.Sprintf("upstream %s has %s, though your distribution may have backported the fix. %s",
			running, a.About, a.Quoll)
		remedy := fmt.Sprintf("look %s up in your distribution's tracker, or upgrade to %s or later", a.ID, a.Fixed[i])
		c.add(Warn, a.ID, text, remedy)
	default:
		c.ok(a.ID, fmt.Sprintf("%s is fixed from %s", a.About, a.Fixed[i]))
	}
}

func (c *checker) checkNesting(root string) {
	const (
		check  = "nested virtualization"
		text   = "it is on in %s. Quoll's guests are not offered it, but a hypervisor that was taken over could use it"
		remedy = "unless you need it, put `options %s nested=0` in /etc/modprobe.d/kvm.conf and reboot"
	)
	for _, module := range []string{"kvm_intel", "kvm_amd"} {
		nested := readSetting(root, "sys/module/"+module+"/parameters/nested")
		if nested == "Y" || nested == "1" {
			c.add(Warn, check, fmt.Sprintf(text, module), fmt.Sprintf(remedy, module))
			return
		}
	}
	c.ok(check, "off")
}

func (c *checker) checkLandlock(abi, required int) {
	switch {
	case abi < 2:
		c.add(Fail, "landlock", fmt.Sprint("Quoll needs ABI 2, and this kernel has ", abi),
			"use Linux 5.19 or later, with landlock among the lsm= modules on its command line")
	case abi < required:
		text := fmt.Sprintf("%s requires ABI %d, and this kernel has %d", limits.Path, required, abi)
		c.add(Fail, "landlock", text, "upgrade the kernel")
	default:
		c.ok("landlock", fmt.Sprint("ABI ", abi))
	}
}

func (c *checker) checkSeccomp(root string) {
	if strings.Contains(readSetting(root, "proc/sys/kernel/seccomp/actions_avail"), "user_notif") {
		c.ok("seccomp", "filters can notify the supervisor")
	} else {
		c.add(Fail, "seccomp", "filters cannot notify the supervisor", "use a kernel built with CONFIG_SECCOMP_FILTER")
	}
}

func (c *checker) checkYama(root string, isRoot bool) {
	const remedy = "run `sudo sysctl kernel.yama.ptrace_scope=1`"
	scope := readSetting(root, "proc/sys/kernel/yama/ptrace_scope")
	setting := "kernel.yama.ptrace_scope is " + scope
	switch {
	case scope == "1" || (scope == "2" && isRoot):
		c.ok("yama", setting)
	case scope == "":
		c.add(Warn, "yama", "this kernel has no Yama, so any program of yours can read a guest's memory",
			"use a kernel with yama among its lsm= modules")
	case scope == "0":
		c.add(Warn, "yama", setting+", so any program of yours can read a guest's memory", remedy)
	default:
		c.add(Fail, "yama", setting+", so the connect filter cannot read its children's addresses",
			remedy+"; from 3, that takes a reboot")
	}
}

func namespacesRemedy(root string) string {
	switch {
	case readSetting(root, "proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "install the .deb, or give libexec/quoll/quoll-supervisor{,-job} an AppArmor profile with `userns,`"
	case readSetting(root, "proc/sys/kernel/unprivileged_userns_clone") == "0":
		return "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
	default:
		return "raise user.max_user_namespaces, or if this is a container, let it make namespaces"
	}
}
