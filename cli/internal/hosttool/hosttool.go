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

// Projects are the directories that a guest may have written.
type Projects []string

// Holding returns the project that holds path, or what path links to, or "".
func (p Projects) Holding(path string) string {
	// A path that does not resolve is empty, and in no project.
	target, _ := filepath.EvalSymlinks(path)
	dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
	for _, project := range p {
		for _, place := range []string{path, target, dir} {
			if _, inside := config.Within(project, place); inside {
				return project
			}
		}
	}
	return ""
}

// Path returns the directories of PATH in which no guest could have put a program. A virtual environment and a
// node_modules belong to some project, even if it is not one of these.
func (p Projects) Path() []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "..", "pyvenv.cfg"))
		isOfSomeProject := err == nil || strings.Contains(dir, "node_modules/.bin")
		return !filepath.IsAbs(dir) || p.Holding(dir) != "" || isOfSomeProject
	})
}

// Programs returns each program in Path that has the tool's name, and that no guest could have written.
func (p Projects) Programs(tool string) (programs []string) {
	for _, dir := range p.Path() {
		if program, err := exec.LookPath(filepath.Join(dir, tool)); err == nil && p.Holding(program) == "" {
			programs = append(programs, program)
		}
	}
	return programs
}

// Output runs a tool outside any project, and returns what it prints. One that is missing or fails prints nothing.
func (p Projects) Output(tool string, args ...string) string {
	for _, program := range p.Programs(tool) {
		if output, err := p.run(program, args); err == nil {
			return strings.TrimSpace(string(output))
		}
	}
	return ""
}

// run gives a program only the variables that lead it to the user's own settings, and those that stop it
// from looking for a newer version of itself.
func (p Projects) run(program string, args []string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	cmd.WaitDelay = time.Second
	cmd.Env = []string{
		"HOME=" + os.Getenv("HOME"),
		"PATH=" + strings.Join(p.Path(), ":"),
		"GOTOOLCHAIN=local",
		"npm_config_update_notifier=false",
	}
	for _, name := range []string{"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"} {
		if value := os.Getenv(name); value != "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	return cmd.Output()
}
