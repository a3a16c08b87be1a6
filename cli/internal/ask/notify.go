package ask

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"time"

	"quoll/cli/internal/hosttool"
)

// Notify shows a question on the desktop, if there is one. A VM's name and a grant hold no markup.
func Notify(ctx context.Context, projects hosttool.Projects, vm string, q Question) {
	title, text := fmt.Sprintf("%s wants to reach %s", vm, q.Target), "Answer with: quoll approve "+vm
	tool, args := "notify-send", []string{"--app-name=Quoll", "--", title, text}
	if runtime.GOOS == "darwin" {
		tool, args = "osascript", []string{"-e", "on run argv", "-e", "display notification (item 2 of argv) with title (item 1 of argv)", "-e", "end run", "--", title, text}
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if programs := projects.Programs(tool); len(programs) > 0 {
		cmd := exec.CommandContext(ctx, programs[0], args...)
		cmd.Dir = "/"
		_ = cmd.Run() // There may be no desktop.
	}
}
