package boot

import (
	"path"
	"slices"

	"quoll/schemas/agent"
)

// initPrograms are the names of programs that work only as process 1.
var initPrograms = []string{"systemd", "openrc-init", "runit", "runit-init", "my_init", "dinit"}

// initPaths are where images have an init. A project's own script may be named init too.
var initPaths = []string{"/init", "/sbin/init", "/usr/sbin/init", "/lib/systemd/systemd", "/usr/lib/systemd/systemd"}

// isInit reports whether a command is an init, or an entrypoint that is given one to exec.
func isInit(args, entrypoint []string) bool {
	program := args[0]
	if program == "init" || slices.Contains(initPaths, program) || slices.Contains(initPrograms, path.Base(program)) {
		return true
	}
	last := len(args) - 1
	return slices.Equal(args[:last], entrypoint) && slices.Contains(initPaths, args[last])
}

// addToolchain tells the guest of its tools, and how its own command is to start and stop. mirrorEnv points package
// managers at the user's mirrors.
func (in Instance) addToolchain(setup *agent.Setup, mirrorEnv []string) {
	spec := in.Record.Settings
	for _, tool := range spec.Tools {
		setup.Tools = append(setup.Tools, agent.Tool{Name: tool.Name, Command: tool.Command})
	}
	setup.Docker = spec.Docker
	setup.ContainerEnv = mirrorEnv
	setup.StopSignal = in.Record.ImageConfig.StopSignal
	if args := in.Record.Args(); len(args) > 0 && !in.Idle {
		setup.Init = spec.PID1 || isInit(args, in.Record.ImageConfig.Entrypoint)
		setup.Unattended = !in.Record.Ephemeral
	}
}
