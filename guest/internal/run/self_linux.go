package run

import (
	"os"
	"syscall"

	"quoll/schemas/agent"
)

// StartSelf runs this program again as the VM's user, with a command's environment and with file as descriptor 3.
func StartSelf(args []string, file *os.File, defaults Defaults, reaper *Reaper) (<-chan syscall.WaitStatus, error) {
	user, err := LookUpUser(defaults.User)
	if err != nil {
		return nil, err
	}
	attr := &syscall.ProcAttr{
		Dir:   "/",
		Env:   environment(user, agent.Command{}, defaults),
		Files: []uintptr{0, 1, 2, file.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Credential: user.credential()},
	}
	_, exited, err := reaper.StartOwnProgram(args, attr)
	return exited, err
}
