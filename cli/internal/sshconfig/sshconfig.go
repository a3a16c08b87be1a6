// Package sshconfig writes the settings with which OpenSSH reaches a VM, and gives its guest nothing of the user's.
package sshconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"quoll/internal/hint"
	"quoll/internal/readfile"
	"quoll/internal/shellword"
)

const (
	// Suffix follows a VM's name in that of its host.
	Suffix = ".quoll"

	// ProxyCommand is the quoll command that ssh runs.
	ProxyCommand = "ssh-proxy"

	ownName = "quoll.conf"
	include = "Include " + ownName + "\n"
)

// settings need no host key, since the proxy alone decides who answers.
const settings = `# For each setting ssh takes the first value that it finds, so this must come before any "Host *".
Host *` + Suffix + `
  ProxyCommand %s ` + ProxyCommand + ` %%n
  CanonicalizeHostname no
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  UpdateHostKeys no
  LogLevel ERROR
  # The guest gets neither your keys nor your display.
  ForwardAgent no
  ForwardX11 no
  ForwardX11Trusted no
  IdentityAgent none
  Tunnel no
  PreferredAuthentications none
  PubkeyAuthentication no
  ControlPath none
`

// Text returns the settings. They name this installation and its state, since an editor has another environment.
func Text() (string, error) {
	program, err := ownPath()
	if err != nil {
		return "", err
	}
	words := []string{"env"}
	for _, name := range []string{"QUOLL_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"} {
		if value := os.Getenv(name); value != "" {
			path, err := filepath.Abs(value)
			if err != nil {
				return "", err
			}
			words = append(words, quote(name+"="+path))
		}
	}
	if len(words) == 1 {
		words = nil
	}
	command := strings.Join(append(words, quote(program)), " ")
	if strings.ContainsAny(command, "\r\n") {
		return "", errors.New("ssh cannot be given a path that has a line break")
	}
	return fmt.Sprintf(settings, command), nil
}

// ownPath prefers the name in PATH, which may be a link that outlasts an upgrade.
func ownPath() (string, error) {
	own, err := os.Executable()
	if err != nil {
		return "", err
	}
	inPath, _ := exec.LookPath("quoll") // Then neither can be compared.
	ownInfo, _ := os.Stat(own)
	if info, err := os.Stat(inPath); err == nil && os.SameFile(info, ownInfo) {
		return inPath, nil
	}
	return own, nil
}

// quote makes a text one word for the shell, after ssh has expanded its tokens.
func quote(text string) string {
	return shellword.Quote(strings.ReplaceAll(text, "%", "%%"))
}

// Install writes the settings beside the user's, and makes the first line of those include them.
func Install(text string) error {
	home, err := os.UserHomeDir()
	if err != nil {
		return err
	}
	dir := filepath.Join(home, ".ssh")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := replace(filepath.Join(dir, ownName), text); err != nil {
		return err
	}
	path := filepath.Join(dir, "config")
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, err := readfile.Regular(path, readfile.MaxSettings)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if strings.HasPrefix(string(old), include) {
		return nil
	}
	lines := slices.Collect(strings.Lines(string(old)))
	rest := slices.DeleteFunc(lines, func(line string) bool { return line == include })
	if err := replace(path, include+strings.Join(rest, "")); err != nil {
		return hint.Wrapf(err, "make %q the first line of your ssh config yourself", strings.TrimSpace(include))
	}
	return nil
}

// replace leaves the old file or the new one, and keeps the old one's mode.
func replace(path, text string) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".quoll-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(text)
	if info, statErr := os.Stat(path); statErr == nil && err == nil {
		err = file.Chmod(info.Mode().Perm())
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
