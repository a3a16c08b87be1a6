package store

import (
	"os"

	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/templatestore"
)

// AddTemplate stores a template. write fills its files, by running a temporary VM under the run lock that it is given.
// AddTemplate fails at once if another command is adding a template.
func (h *Home) AddTemplate(key string, write func(*RunLock, templatestore.Template) error) error {
	return h.BuildTemplate(key, func(scratch *atomicfile.Scratch, template templatestore.Template) error {
		vm := VM{Name: "template", Dir: scratch.Path("vm"), home: h}
		if err := os.Mkdir(vm.Dir, 0o700); err != nil {
			return err
		}
		return write(&RunLock{VM: vm, Lock: scratch.Dir}, template)
	})
}
