package ask

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"time"

	"quoll/cli/internal/hosttool"
)

// notifyTimeout bounds a notifier that waits for a desktop which is not there.
const notifyTimeout = 5 * time.Second

// Notify shows a question on the desktop, if there is one. A VM's name and a grant can hold no markup.
func Notify(ctx context.Context, projects hosttool.Projects, vm string, q Question) {
	tool, args := notifier()
	programs := projects.Programs(tool)
	if len(programs) == 0 {
		return
	}
	title := fmt.Sprintf("%s wants to reach %s", vm, q.Target)
	text := "Answer with: quoll approve " + vm
	ctx, cancel := context.WithTimeout(ctx, notifyTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, programs[0], append(args, "--", title, text)...)
	cmd.Dir = "/"
	_ = cmd.Run() // There may be no desktop.
}

// notifier returns the command that shows a notification, less its title and its text.
func notifier() (tool string, args []string) {
	if runtime.GOOS != "darwin" {
		return "notify-send", []string{"--app-name=Quoll"}
	}
	return "osascript", []string{
		"-e", "on run argv",
		"-e", "display notification (item 2 of argv) with title (item 1 of argv)",
		"-e", "end run",
	}
}
