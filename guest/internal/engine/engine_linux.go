// Package engine runs the Docker engine that is on a tool's disk, in a guest of any image. It confines nothing: the
// VM does, and all that the engine and its containers send passes netd.
package engine

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/run"
	"quoll/guest/internal/system"
	"quoll/guest/internal/tools"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/agent"
)

const (
	socketPath = "/run/docker.sock"

	// binDir is all of the engine's PATH.
	binDir = system.RunDir + "/engine-bin"

	// maxStarts bounds the starts of an engine that keeps ending. Its socket is then closed, so that no client waits.
	maxStarts = 5
)

var tool = tools.Named(agentwire.DockerTool)

// helpers are the programs that the engine runs. It finds out itself if one that it needs is missing.
var helpers = []string{
	"containerd", "containerd-shim-runc-v2", "docker-init", "docker-proxy", "xz", "ps",
	"iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore", "nft",
}

// pluginDirs are where the docker command looks for its plugins.
var pluginDirs = []string{
	"/usr/local/libexec/docker/cli-plugins", "/usr/local/lib/docker/cli-plugins",
	"/usr/libexec/docker/cli-plugins", "/usr/lib/docker/cli-plugins",
}

// An Engine is dockerd, and the socket at which clients wait for it.
type Engine struct {
	reaper *run.Reaper

	// ended is closed when the engine will not be started again.
	ended chan struct{}

	mu       sync.Mutex
	pid      int
	stopping bool
}

// Start returns as soon as clients can connect. disk is the top of the VM's own disk.
func Start(disk *os.File, volumes []agent.Volume, reaper *run.Reaper) (*Engine, error) {
	if err := mountData(disk, volumes); err != nil {
		return nil, fmt.Errorf("mounting %s: %w", agentwire.DockerDataDir, err)
	}
	if err := linkHelpers(); err != nil {
		return nil, err
	}
	if err := addClient(); err != nil {
		return nil, err
	}
	socket, err := listen()
	if err != nil {
		return nil, err
	}
	e := &Engine{reaper: reaper, ended: make(chan struct{})}
	go e.keepRunning(socket)
	return e, nil
}

// mountData gives the engine a directory of the disk itself, since overlayfs cannot write on the guest's root.
func mountData(disk *os.File, volumes []agent.Volume) error {
	if slices.ContainsFunc(volumes, func(v agent.Volume) bool { return v.Path == agentwire.DockerDataDir }) {
		return nil
	}
	source := fmt.Sprintf("/proc/self/fd/%d/docker", disk.Fd())
	for _, dir := range []string{source, agentwire.DockerDataDir} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	return unix.Mount(source, agentwire.DockerDataDir, "", unix.MS_BIND, "")
}

func linkHelpers() error {
	links := map[string]string{Runtime: "/proc/1/exe", system.Modprobe: "/proc/1/exe"}
	for _, name := range helpers {
		if program, err := tool.Find(name); err == nil {
			links[name] = program
		}
	}
	if err := os.MkdirAll(binDir, 0o755); err != nil {
		return err
	}
	for name, target := range links {
		if err := os.Symlink(target, filepath.Join(binDir, name)); err != nil {
			return err
		}
	}
	return nil
}

// addClient adds the docker command and its plugins, unless the image has its own.
func addClient() error {
	program, err := tool.Find("docker")
	if err != nil {
		return err
	}
	script, err := tool.AddStandalone("docker", program)
	if err != nil {
		return err
	}
	if !anyHas([]string{"/usr/bin", "/bin"}, "docker") {
		tools.Link(script, "/usr/local/bin/docker") // A login shell and sudo each set a PATH of their own.
	}
	for _, name := range []string{"docker-buildx", "docker-compose"} {
		program, err := tool.Resolve("/usr/libexec/docker/cli-plugins/" + name)
		if err != nil {
			continue // The user's own engine may have none.
		}
		script, err := tool.AddStandalone(name, program)
		if err != nil {
			return err
		}
		if !anyHas(pluginDirs, name) {
			tools.Link(script, filepath.Join(pluginDirs[0], name))
		}
	}
	return nil
}

func anyHas(dirs []string, name string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	})
}

// listen makes the socket, which every user of the guest may use.
func listen() (*os.File, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketPath})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	// Clients look in /var/run, which in most images leads to /run already. Then these fail.
	_ = os.MkdirAll("/var", 0o755)
	_ = os.Symlink("/run", "/var/run")
	_ = os.Symlink(socketPath, "/var"+socketPath)
	if err := os.Chmod(socketPath, 0o666); err != nil {
		return nil, err
	}
	return listener.File()
}

func (e *Engine) keepRunning(socket *os.File) {
	defer close(e.ended)
	defer socket.Close()
	for range maxStarts {
		exited, err := e.start(socket)
		if errors.Is(err, errStopping) {
			return
		}
		if err != nil {
			log.Print("cannot start Docker: ", err)
			return
		}
		<-exited
	}
	log.Print("Docker keeps ending; see ", agentwire.DockerLog)
}

var errStopping = errors.New("the guest is shutting down")

func (e *Engine) start(socket *os.File) (<-chan syscall.WaitStatus, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopping {
		return nil, errStopping
	}
	output, err := os.OpenFile(agentwire.DockerLog, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	// The engine trusts the tool's CAs, beside the guest's bundle, which has the VM's own.
	env := []string{"PATH=" + binDir, "SSL_CERT_DIR=" + string(tool) + "/etc/ssl/certs"}
	pid, exited, err := e.reaper.StartOwnProgram([]string{Argument}, &syscall.ProcAttr{
		Dir:   "/",
		Env:   env,
		Files: []uintptr{0, output.Fd(), output.Fd(), socket.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS},
	})
	e.pid = pid
	return exited, err
}

// Stop has the engine stop each container in its own way, and waits up to timeout for that.
func (e *Engine) Stop(timeout time.Duration) {
	e.mu.Lock()
	e.stopping = true
	pid := e.pid
	e.mu.Unlock()
	select {
	case <-e.ended:
		return
	default:
	}
	if pid != 0 {
		_ = unix.Kill(pid, unix.SIGTERM) // It may just have ended.
	}
	select {
	case <-e.ended:
	case <-time.After(timeout):
	}
}
