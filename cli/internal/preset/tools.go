package preset

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/spec"
)

// askTimeout bounds a tool that is asked for its default.
const askTimeout = 20 * time.Second

// projectOf returns the project that holds path, or what path links to, or "".
func (m Machine) projectOf(path string) string {
	target, _ := filepath.EvalSymlinks(path)
	folder, _ := filepath.EvalSymlinks(filepath.Dir(path))
	for _, project := range m.Projects {
		for _, place := range []string{path, target, folder} {
			if _, inside := spec.Within(project, place); inside {
				return project
			}
		}
	}
	return ""
}

// ask runs one of the user's tools where it sees no project, and returns the words that it prints.
// A tool that is missing or fails has none.
func (m Machine) ask(tool string, args ...string) []string {
	folders := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(folder string) bool {
		_, err := os.Stat(filepath.Join(folder, "..", "pyvenv.cfg"))
		return !filepath.IsAbs(folder) || m.projectOf(folder) != "" || err == nil || strings.Contains(folder, "node_modules/.bin")
	})
	for _, folder := range folders {
		program, err := exec.LookPath(filepath.Join(folder, tool))
		if err != nil || m.projectOf(program) != "" {
			continue
		}
		ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir, cmd.WaitDelay = "/", time.Second
		cmd.Env = []string{"HOME=" + os.Getenv("HOME"), "PATH=" + strings.Join(folders, ":"), "GOTOOLCHAIN=local", "npm_config_update_notifier=false"}
		output, err := cmd.Output()
		if cancel(); err == nil {
			return strings.Fields(string(output))
		}
	}
	return nil
}
