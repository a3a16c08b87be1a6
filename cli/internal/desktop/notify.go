// Package desktop shows notifications, and reads an image from the clipboard, through the host's own programs.
// It takes no program from a project, and no text of a guest's.
package desktop

import (
	"context"
	"os/exec"
	"runtime"
	"time"

	"quoll/cli/internal/hosttool"
)

// notifyTimeout bounds a notifier that waits for a desktop which is not there.
const notifyTimeout = 5 * time.Second

// Notify shows a notification, if there is a desktop. Neither its title nor its text may hold markup.
func Notify(ctx context.Context, projects hosttool.Projects, title, text string) {
	tool, args := notifier()
	programs := projects.Programs(tool)
	if len(programs) == 0 {
		return
	}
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
