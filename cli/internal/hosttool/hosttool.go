// Package hosttool runs the user's own tools, and none that a guest may have written.
package hosttool

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/config"
)

// askTimeout bounds a tool that is asked for a setting.
const askTimeout = 20 * time.Second

// Projects are folders that a guest may have written.
type Projects []string

// Holding returns the project that holds path, or what path links to, or "".
func (p Projects) Holding(path string) string {
	target, _ := filepath.EvalSymlinks(path)
	folder, _ := filepath.EvalSymlinks(filepath.Dir(path))
	for _, project := range p {
		for _, place := range []string{path, target, folder} {
			if _, inside := config.Within(project, place); inside {
				return project
			}
		}
	}
	return ""
}

// Path returns the folders of PATH in which no guest could have put a program.
func (p Projects) Path() []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(folder string) bool {
		_, err := os.Stat(filepath.Join(folder, "..", "pyvenv.cfg"))
		return !filepath.IsAbs(folder) || p.Holding(folder) != "" || err == nil || strings.Contains(folder, "node_modules/.bin")
	})
}

// Programs returns each in Path that has the tool's name, and that no guest could have written.
func (p Projects) Programs(tool string) (programs []string) {
	for _, folder := range p.Path() {
		if program, err := exec.LookPath(filepath.Join(folder, tool)); err == nil && p.Holding(program) == "" {
			programs = append(programs, program)
		}
	}
	return programs
}

// Ask runs a tool outside any project, and returns what it prints. One that is missing or fails prints nothing.
func (p Projects) Ask(tool string, args ...string) string {
	for _, program := range p.Programs(tool) {
		ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir, cmd.WaitDelay = "/", time.Second
		cmd.Env = []string{"HOME=" + os.Getenv("HOME"), "PATH=" + strings.Join(p.Path(), ":"), "GOTOOLCHAIN=local", "npm_config_update_notifier=false"}
		for _, name := range []string{"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"} {
			if value := os.Getenv(name); value != "" {
				cmd.Env = append(cmd.Env, name+"="+value)
			}
		}
		output, err := cmd.Output()
		if cancel(); err == nil {
			return strings.TrimSpace(string(output))
		}
	}
	return ""
}
