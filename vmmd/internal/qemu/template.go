package qemu

import (
	"errors"
	"fmt"
	"io"
	"time"

	"quoll/internal/ipc/agentwire"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
)

// savingWire is the name by which QEMU asks the supervisor for the link that takes its state.
const savingWire = "saving"

// prepareMigration has QEMU go at full speed, announce nothing on the NIC afterwards, and leave shared RAM out.
func (q *QEMU) prepareMigration() error {
	if err := execute(q.monitor, "migrate-set-parameters", migrationParameters{MaxBandwidth: 1 << 40}); err != nil {
		return err
	}
	if !q.config.SharedRam {
		return nil
	}
	ignoreShared := migrationCapability{Capability: "x-ignore-shared", State: true}
	return execute(q.monitor, "migrate-set-capabilities", migrationCapabilities{[]migrationCapability{ignoreShared}})
}

// migrate returns when the state has all gone out, or come in. The machine's deadline bounds it.
func (q *QEMU) migrate(command, uri string) error {
	if err := q.prepareMigration(); err != nil {
		return err
	}
	if err := execute(q.monitor, command, migrationURI{URI: uri}); err != nil {
		return err
	}
	for {
		progress, err := query[statusAnswer](q.monitor, "query-migrate", noArguments{})
		switch {
		case err != nil:
			return err
		case progress.Status == "completed":
			return nil
		case progress.Status == "failed":
			return errors.New("QEMU could not move the guest's state")
		}
		time.Sleep(time.Millisecond)
	}
}

// Save pauses the guest for good, and copies its state from vmmd's end of the saving link. It takes the place of Wait.
func (q *QEMU) Save(to io.Writer, saving io.ReadCloser) error {
	copied := make(chan error, 1)
	go func() {
		defer saving.Close()
		// The wrappers keep io from using system calls that the jail lacks, such as splice.
		_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{saving}, make([]byte, 1<<20))
		copied <- err
	}()
	if err := execute(q.monitor, "stop", noArguments{}); err != nil {
		return err
	}
	if err := q.migrate("migrate", "unix:"+savingWire); err != nil {
		return err
	}
	return <-copied
}

func (q *QEMU) restore() error {
	return q.migrate("migrate-incoming", fmt.Sprint("fd:", hypervisor.Descriptor(q.config, "template")))
}

// templateArguments returns the arguments that saving or restoring a template adds.
func templateArguments(config settings.Vmmd) []string {
	var args []string
	ramName := "draft-ram"
	access := "share=on"
	if config.Template == settings.Template_restore {
		args = []string{"-incoming", "defer"}
		ramName = "template-ram"
		access = "share=off,readonly=on,rom=off"
	}
	if !config.SharedRam {
		return args
	}
	ramPath := hypervisor.ProcPath(hypervisor.Descriptor(config, ramName))
	backend := fmt.Sprintf("memory-backend-file,id=ram,size=%dM,mem-path=%s,%s", config.MemoryMiB, ramPath, access)
	return append(args, "-machine", "memory-backend=ram", "-object", backend)
}

// hasRealDisk is false for a disk that a guest has only as a device, because it is to become a template.
func hasRealDisk(config settings.Vmmd, disk hypervisor.Disk) bool {
	isOfRoot := disk.Serial == agentwire.ImageSerial || disk.Serial == agentwire.DiskSerial
	return config.Template != settings.Template_save || config.WithRoot && isOfRoot
}
