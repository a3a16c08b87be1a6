// Package tools mounts other images beside the VM's own, and makes their programs run in it without covering any of
// its files. It trusts the host, and assumes nothing of either image.
package tools

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/port"
	"quoll/guest/internal/system"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/shellword"
	"quoll/schemas/agent"
)

// BinDir has a script for each tool's command.
const BinDir = system.RunDir + "/tools-bin"

// programDirs are where a tool has its programs.
var programDirs = []string{
	"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/usr/libexec/docker",
}

// A Tool is the directory at which an image is mounted.
type Tool string

// Named returns the tool that Mount has put there.
func Named(name string) Tool { return Tool(filepath.Join(agentwire.ToolsDir, name)) }

// Mount mounts each tool, and adds its command to BinDir. Their disks follow so many volumes.
func Mount(list []agent.Tool, volumes int) error {
	removeLinks()
	for i, wanted := range list {
		tool := Named(wanted.Name)
		err := tool.mount(agentwire.VolumeSerial(volumes + i))
		if err == nil && wanted.Command != "" {
			err = tool.addCommand(wanted.Command)
		}
		if err != nil {
			return fmt.Errorf("cannot add the tool %s: %w", wanted.Name, err)
		}
	}
	return nil
}

func (t Tool) mount(serial string) error {
	device, err := port.Disk(serial)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(t), 0o755); err != nil {
		return err
	}
	return unix.Mount(device, string(t), "ext4", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "")
}

// Resolve returns where the guest has a file of the tool's. It follows links as if the tool were the root.
func (t Tool) Resolve(path string) (string, error) {
	root, err := os.Open(string(t))
	if err != nil {
		return "", err
	}
	defer root.Close()
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
	fd, err := unix.Openat2(int(root.Fd()), path, &how)
	if err != nil {
		return "", &os.PathError{Op: "open", Path: string(t) + path, Err: err}
	}
	defer unix.Close(fd)
	return os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
}

// Find returns the file of one of the tool's programs.
func (t Tool) Find(name string) (string, error) {
	for _, dir := range programDirs {
		if path, err := t.Resolve(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("it has no program %s in %s", name, strings.Join(programDirs, ", "))
}

// addCommand has a program run with the tool's own interpreter, which stays off the PATH. It runs with the image's C
// library, and not through the tool's loader, since agents start themselves again by /proc/self/exe.
func (t Tool) addCommand(name string) error {
	program, err := t.Find(name)
	if err != nil {
		return err
	}
	t.lendLibC()
	return writeScript(name, append(t.interpreterOf(program), program))
}

// interpreterOf returns the words that run a script with a program of the tool's. It returns none for a binary, and
// for a shell script, which the image's own shell can run.
func (t Tool) interpreterOf(program string) []string {
	file, err := os.Open(program)
	if err != nil {
		return nil
	}
	defer file.Close()
	first, _ := bufio.NewReader(file).ReadSlice('\n') // A line that is too long is no interpreter's.
	line, isScript := strings.CutPrefix(string(first), "#!")
	words := slices.DeleteFunc(strings.Fields(line), func(word string) bool {
		return filepath.Base(word) == "env" || word == "-S"
	})
	if !isScript || len(words) == 0 || slices.Contains([]string{"sh", "bash"}, filepath.Base(words[0])) {
		return nil
	}
	words[0], err = t.Find(filepath.Base(words[0]))
	if err != nil {
		return nil
	}
	return words
}

// AddStandalone adds a command that runs with the tool's own loader and libraries, and so on any image.
// It returns the command's file.
func (t Tool) AddStandalone(name, program string) (string, error) {
	loader, err := t.Resolve(loaderPath)
	if err != nil {
		return "", err
	}
	words := []string{loader, "--library-path", filepath.Dir(loader), program}
	return filepath.Join(BinDir, name), writeScript(name, words)
}

func writeScript(name string, words []string) error {
	script := "#!/bin/sh\nexec " + shellword.Join(words)
	if err := os.MkdirAll(BinDir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(BinDir, name), []byte(script+` "$@"`+"\n"), 0o755)
}
