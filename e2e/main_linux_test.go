// Package e2e tests an installation of Quoll as an unprivileged user would use it, on real VMs.
//
// The tests run one at a time in sealed namespaces, so every process that they can see is theirs
// and no packet can leave. What the guest says decides nothing that the host can see for itself.
package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"quoll/internal/testbed/sealed"
)

// sandbox is the folder that holds the installation under test, in prefix, the images' tarballs, BusyBox and the probe.
var sandbox string

var hypervisor = flag.String("hypervisor", "", "put this hypervisor in each user's settings")

var thorough = flag.Bool("thorough", false, "make every crash check, and repeat the slow tests in full")

// restrictedHosts are first arguments that make the test binary restrict the host, and then run the other arguments.
var restrictedHosts = map[string]func() error{
	"namespaces-denied": func() error { return os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0) },
	// As under Ubuntu's AppArmor profile, they can be made but nothing can be mounted in them.
	"namespaces-powerless": denyMount,
}

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && restrictedHosts[os.Args[1]] != nil {
		runtime.LockOSThread()
		if err := errors.Join(restrictedHosts[os.Args[1]](), sealed.ShedCapabilities()); err != nil {
			log.Fatal(err)
		}
		log.Fatal(syscall.Exec(os.Args[2], os.Args[2:], os.Environ()))
	}
	if !inRig() {
		sandbox = sealed.Enter(install)
	}
	catchIgnoredSignals()
	os.Exit(m.Run())
}

// catchIgnoredSignals lets the tests run under nohup or in the background. Children inherit an ignored
// signal but not a handler, and some tests end their children with these signals.
func catchIgnoredSignals() {
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
}

// install uses the script behind `task install`, and then moves the result, which must still work.
func install(folder string) error {
	script := `../packaging/install.sh ../.build/prefix elsewhere "$1" && mv "$1/elsewhere" "$1/prefix" &&
		CGO_ENABLED=0 go build -ldflags=-s -o "$1" ./probe ./try &&
		for part in agents cloned dist brokered arm64/share; do
			[ ! -d ../.build/$part ] || cp -r ../.build/$part "$1"
		done &&
		if [ -d ../.build/projects ]; then
			cp -rl ../.build/projects "$1" 2>/dev/null || cp -r ../.build/projects "$1"
		fi &&
		cp -r ../.build/*.tar ../.build/packages/bin/busybox ../.build/packages/kernel.deb testdata "$1" &&
		cp ../README.md ../docs/guest.md "$1" &&
		chmod -R a+rX "$1"`
	cmd := exec.CommandContext(context.Background(), "sh", "-c", script, "sh", folder)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s\nrun the tests with ./task test, which builds what they need", err, output)
	}
	return buildGuards(folder)
}

// inRig reports whether this is one of the rig's hosts. That is a VM with no NIC, so the tests need no other seal.
var inRig = sync.OnceValue(func() bool {
	arguments, _ := os.ReadFile("/proc/cmdline")
	return slices.Contains(strings.Fields(string(arguments)), "quoll.rig")
})

func quollPath() string {
	if inRig() {
		return "/usr/bin/quoll"
	}
	return filepath.Join(sandbox, "prefix/bin/quoll")
}
