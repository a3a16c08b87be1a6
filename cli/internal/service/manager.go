package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"quoll/internal/hint"
	"quoll/internal/readfile"
)

// ErrNoManager means that the files are in place, but the service manager could not be told.
var ErrNoManager = errors.New("cannot reach the service manager")

// ErrAbsent means that a VM has no service.
var ErrAbsent = errors.New("it has no service")

// Path returns where this host's service manager looks for the service's file.
func (s Service) Path() string {
	home, _ := os.UserHomeDir() // Without one, the path is under the root, where it cannot be written.
	if NativeFormat() == Launchd {
		return filepath.Join("/", home, "Library/LaunchAgents", s.Label()+".plist")
	}
	configHome := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(configHome) {
		configHome = filepath.Join("/", home, ".config")
	}
	return filepath.Join(configHome, "systemd/user", s.unit())
}

// Installed reports whether the service's file exists and is for this VM. It may be for a VM of the same name under
// another QUOLL_HOME.
func (s Service) Installed() bool {
	data, err := readfile.Regular(s.Path(), readfile.MaxSystem)
	if err != nil {
		return false
	}
	text, dataDir := string(data), s.Home.DataDir()
	if strings.Contains(text, " "+quoteArgument(dataDir)+" ") {
		return true
	}
	escaped, err := escapeXML(dataDir)
	return err == nil && strings.Contains(text, ">"+escaped+"<")
}

// Install has the VM start at each login, and starts it now.
func (s Service) Install(ctx context.Context) error {
	if err := s.writeFile(); err != nil {
		return err
	}
	if NativeFormat() == Launchd {
		return s.startWithLaunchd(ctx)
	}
	return s.startWithSystemd(ctx)
}

// Uninstall stops the service, and with it a VM that it runs, and removes its file.
// A manager that cannot be reached, or has not loaded the service, is not running it, so its failures are ignored.
func (s Service) Uninstall(ctx context.Context) error {
	if !s.Installed() {
		return ErrAbsent
	}
	if NativeFormat() == Launchd {
		_ = run(ctx, "launchctl", "bootout", s.launchdTarget())
		return os.Remove(s.Path())
	}
	_ = run(ctx, "systemctl", "--user", "stop", s.unit())
	if err := os.Remove(s.enableLink()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	err := os.Remove(s.Path())
	_ = reloadSystemd(ctx)
	return err
}

func (s Service) writeFile() error {
	text, err := s.Text(NativeFormat())
	if err != nil {
		return err
	}
	if _, err := os.Lstat(s.Path()); err == nil && !s.Installed() {
		return hint.New(s.Path()+" exists, and is not this VM's", "remove it, or give the VM another name")
	}
	if err := os.MkdirAll(filepath.Dir(s.Path()), 0o755); err != nil {
		return err
	}
	return s.Home.Replace(s.Path(), func(file *os.File) error {
		_, err := file.WriteString(text)
		return err
	})
}

func launchdDomain() string { return fmt.Sprint("gui/", os.Getuid()) }

func (s Service) launchdTarget() string { return launchdDomain() + "/" + s.Label() }

func (s Service) startWithLaunchd(ctx context.Context) error {
	if run(ctx, "launchctl", "kickstart", s.launchdTarget()) == nil {
		return nil // It was loaded already.
	}
	return run(ctx, "launchctl", "bootstrap", launchdDomain(), s.Path())
}

func (s Service) unit() string { return s.Label() + ".service" }

// enableLink returns the link that `systemctl enable` would make. Making it here needs no running systemd.
func (s Service) enableLink() string {
	return filepath.Join(filepath.Dir(s.Path()), "default.target.wants", s.unit())
}

func (s Service) startWithSystemd(ctx context.Context) error {
	if err := os.MkdirAll(filepath.Dir(s.enableLink()), 0o755); err != nil {
		return err
	}
	if err := os.Symlink("../"+s.unit(), s.enableLink()); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	if err := reloadSystemd(ctx); err != nil {
		return err
	}
	if err := run(ctx, "systemctl", "--user", "start", s.unit()); err != nil {
		return hint.New("it is installed, and did not start", "see `journalctl --user -u "+s.unit()+"`")
	}
	return nil
}

func reloadSystemd(ctx context.Context) error {
	if err := run(ctx, "systemctl", "--user", "daemon-reload"); err != nil {
		return fmt.Errorf("%w: %w", ErrNoManager, err)
	}
	return nil
}

// run runs a service manager's tool. If that fails, the error is what it printed.
func run(ctx context.Context, program string, args ...string) error {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if message := strings.TrimSpace(string(output)); err != nil && message != "" {
		return errors.New(message)
	}
	return err
}
