package desktop

import (
	"context"
	"encoding/hex"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"quoll/cli/internal/hosttool"
	"quoll/internal/readfile"
)

// clipboardTimeout bounds a program that owns the clipboard and does not answer.
const clipboardTimeout = 3 * time.Second

// ClipboardImage returns what the clipboard gives when it is asked for an image, up to limit bytes, or nil.
// Some programs give text all the same.
func ClipboardImage(projects hosttool.Projects, limit int64) []byte {
	if runtime.GOOS == "darwin" {
		printed := output(projects, 2*limit, "osascript", "-e", "the clipboard as «class PNGf»")
		image, _ := hex.DecodeString(strings.TrimPrefix(string(printed), "«data PNGf")) // It stops at the ».
		return image
	}
	if image := output(projects, limit, "wl-paste", "--no-newline", "--type", "image"); len(image) > 0 {
		return image
	}
	return output(projects, limit, "xclip", "-out", "-selection", "clipboard", "-target", "image/png")
}

// output returns nil if the program is missing or fails.
func output(projects hosttool.Projects, limit int64, tool string, args ...string) []byte {
	programs := projects.Programs(tool)
	if len(programs) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), clipboardTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, programs[0], args...)
	cmd.Dir = "/"
	stdout, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		return nil
	}
	context.AfterFunc(ctx, func() { _ = stdout.Close() }) // A child of the program may have it too.
	data, err := readfile.All(stdout, "the clipboard", limit)
	if err != nil {
		cancel()
	}
	if cmd.Wait() != nil || err != nil {
		return nil
	}
	return data
}
