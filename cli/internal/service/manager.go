package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"quoll/internal/readfile"
)

// ErrNoManager means that the files are in place, and the service manager could not be told.
var ErrNoManager = errors.New("cannot reach the service manager")

// ErrAbsent means that a VM has no service.
var ErrAbsent = errors.New("it has no service")

// Path is where the service manager looks for it.
func (s Service) Path() string {
	home, _ := os.UserHomeDir() // Without one, it cannot be written.
	if Native() == Launchd {
		return filepath.Join("/", home, "Library/LaunchAgents", s.Label()+".plist")
	}
	config := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(config) {
		config = filepath.Join("/", home, ".config")
	}
	return filepath.Join(config, "systemd/user", s.unit())
}

func (s Service) unit() string { return s.Label() + ".service" }

// link is what `systemctl enable` would make. Made here, it needs no running systemd.
func (s Service) link() string {
	return filepath.Join(filepath.Dir(s.Path()), "default.target.wants", s.unit())
}

func (s Service) domain() string { return fmt.Sprint("gui/", os.Getuid()) }

// Installed reports whether the file is there and is for this VM, and not for another of its name under another QUOLL_HOME.
func (s Service) Installed() bool {
	text, _ := readfile.Regular(s.Path(), readfile.MaxSystem) // Then it is not.
	escaped, _ := escapeXML(s.Home.DataFolder())
	return strings.Contains(string(text), " "+argument(s.Home.DataFolder())+" ") || strings.Contains(string(text), ">"+escaped+"<")
}

func manage(ctx context.Context, program string, args ...string) error {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		return errors.New(cmp.Or(strings.TrimSpace(string(output)), err.Error()))
	}
	return nil
}

func reload(ctx context.Context) error {
	if err := manage(ctx, "systemctl", "--user", "daemon-reload"); err != nil {
		return fmt.Errorf("%w: %w", ErrNoManager, err)
	}
	return nil
}

// Install has the VM start at each login, and now.
func (s Service) Install(ctx context.Context) error {
	text, err := s.Text(Native())
	if err != nil {
		return err
	} else if _, absent := os.Lstat(s.Path()); absent == nil && !s.Installed() {
		return fmt.Errorf("%s exists, and is not this VM's\nhint: remove it, or give the VM another name", s.Path())
	} else if err := os.MkdirAll(filepath.Dir(s.Path()), 0o755); err != nil {
		return err
	}
	if err := s.Home.Replace(s.Path(), func(file *os.File) error { _, err := file.WriteString(text); return err }); err != nil {
		return err
	}
	if Native() == Launchd {
		if manage(ctx, "launchctl", "kickstart", s.domain()+"/"+s.Label()) == nil {
			return nil // It was loaded already.
		}
		return manage(ctx, "launchctl", "bootstrap", s.domain(), s.Path())
	}
	if err = os.MkdirAll(filepath.Dir(s.link()), 0o755); err == nil {
		err = os.Symlink("../"+s.unit(), s.link())
	}
	if err == nil || errors.Is(err, os.ErrExist) {
		err = reload(ctx)
	}
	if err != nil {
		return err
	} else if manage(ctx, "systemctl", "--user", "start", s.unit()) != nil {
		return fmt.Errorf("it is installed, and did not start\nhint: see `journalctl --user -u %s`", s.unit())
	}
	return nil
}

// Uninstall stops the service, and with it a VM that it runs.
func (s Service) Uninstall(ctx context.Context) error {
	if !s.Installed() {
		return ErrAbsent
	}
	// A manager that cannot be reached, or that has not loaded it, is not running it.
	if Native() == Launchd {
		_ = manage(ctx, "launchctl", "bootout", s.domain()+"/"+s.Label())
		return os.Remove(s.Path())
	}
	_ = manage(ctx, "systemctl", "--user", "stop", s.unit())
	if err := os.Remove(s.link()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	defer func() { _ = reload(ctx) }()
	return os.Remove(s.Path())
}
