package plan

import (
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	planschema "quoll/schemas/plan"
)

// The roles of jobs: programs that do one piece of work on untrusted input, in a jail, and exit.
const (
	ImageJob    = "fsd-image"
	FileJob     = "fsd-job"
	TerminalJob = "cli-terminal"
	GitJob      = "git"
)

// ForJob plans a job whose program is at path.
func ForJob(host Host, role, path string) (Plan, error) {
	b, err := newBuilder(host, "supervisor-job")
	if err != nil {
		return Plan{}, err
	}
	if _, err := b.add(role, path); err != nil {
		return Plan{}, err
	}
	return b.Plan, nil
}

// gitOptions are all the config that the jailed git has. It can start no program, so it leaves each pack as it is.
var gitOptions = []string{
	"-c", "core.createObject=rename",
	"-c", "fastimport.unpackLimit=0",
	"-c", "core.bigFileThreshold=64m",
	"-c", "core.commitGraph=false",
	"-c", "core.multiPackIndex=false",
	"-c", "pack.useBitmaps=false",
	"-c", "pack.writeReverseIndex=false",
	"-c", "core.attributesFile=/dev/null",
	"-c", "pack.threads=4",
}

// SetGitCommand gives the program of a GitJob its arguments and its whole environment. dirs are the repository and
// then the directories of objects, by the paths that they have inside the jail.
func SetGitCommand(git *planschema.Program, dirs, args, env []string) {
	git.Args = slices.Concat([]string{"-C", dirs[0], "--git-dir=."}, gitOptions, args)
	git.Env = append([]string{
		"GIT_ALTERNATE_OBJECT_DIRECTORIES=" + strings.Join(dirs[1:], ":"),
		"GIT_CONFIG_NOSYSTEM=1",
		"GIT_ATTR_NOSYSTEM=1",
		"GIT_NO_REPLACE_OBJECTS=1",
		"GIT_LITERAL_PATHSPECS=1",
		"TZ=UTC0",
	}, env...)
	if prefix := filepath.Dir(filepath.Dir(git.Path)); prefix != "/usr" {
		// The jail has no /proc, without which the loader cannot find libraries by their place beside the program.
		git.Env = append(git.Env, "LD_LIBRARY_PATH="+prefix+"/lib:"+prefix+"/lib64")
	}
}

// Jails returns the jails of a VM with those settings and of every job, for the self-test to attack. It is no plan
// that could be started: each program has its policy's name in place of a role.
func Jails(host Host, spec config.Spec, hypervisorPath, gitPath string) (planschema.Plan, error) {
	b, err := newBuilder(host, planschema.Supervisor)
	if err != nil {
		return planschema.Plan{}, err
	}
	b.hypervisor = spec.ChosenHypervisor()
	if _, err := b.add(planschema.Hypervisor, hypervisorPath); err != nil {
		return planschema.Plan{}, err
	}
	for _, role := range []string{
		planschema.Vmmd, planschema.Netd, planschema.Fsd, planschema.Credd, ImageJob, FileJob, TerminalJob,
	} {
		if err := b.addDaemon(role, nil); err != nil {
			return planschema.Plan{}, err
		}
	}
	if _, err := b.add(GitJob, gitPath); err != nil {
		return planschema.Plan{}, err
	}
	for i, program := range b.Message.Programs {
		b.Message.Programs[i].Role = PolicyOf(program.Role, b.hypervisor)
	}
	return b.Message, nil
}
