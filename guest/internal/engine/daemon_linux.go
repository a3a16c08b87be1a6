package engine

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Argument makes the guest program call Main.
const Argument = "serve-docker"

// libraryDirs are all that the engine sees of the tool in the place of the guest's own. So a container can mount any
// other path of the guest's.
var libraryDirs = []string{"/usr/lib", "/usr/lib64", "/lib", "/lib64"}

// Main becomes dockerd. It runs in a mount namespace of its own, with the socket as descriptor 3.
func Main() { log.Fatal(becomeDaemon()) }

func becomeDaemon() error {
	program, err := tool.Find("dockerd")
	if err != nil {
		return err
	}
	if err := coverLibraries(); err != nil {
		return fmt.Errorf("mounting Docker's libraries: %w", err)
	}
	env := append(os.Environ(), fmt.Sprint("LISTEN_PID=", os.Getpid()), "LISTEN_FDS=1")
	// An image's systemd is in another namespace, and cannot manage the engine's cgroups.
	args := []string{"dockerd", "--host=fd://", "--exec-opt=native.cgroupdriver=cgroupfs"}
	return syscall.Exec(program, args, env)
}

func coverLibraries() error {
	var covered []string
	for _, dir := range libraryDirs {
		source, err := tool.Resolve(dir)
		if err != nil {
			continue // Not every architecture has each.
		}
		_ = os.MkdirAll(dir, 0o755) // It may be a link.
		target, err := filepath.EvalSymlinks(dir)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(covered, func(above string) bool { return strings.HasPrefix(target+"/", above+"/") }) {
			continue
		}
		if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
			return err
		}
		covered = append(covered, target)
	}
	// The loader must not follow the guest's own cache. An image need not have one.
	_ = unix.Mount("/dev/null", "/etc/ld.so.cache", "", unix.MS_BIND, "")
	return nil
}
