package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
)

// savingWire is the name by which QEMU asks the supervisor for the link that takes its state.
const savingWire = "saving"

// prepareMigration has QEMU go at full speed, and announce nothing on the NIC afterwards.
func (q *QEMU) prepareMigration() error {
	_, err := execute(q.monitor, "migrate-set-parameters", struct {
		Bandwidth int64 `json:"max-bandwidth"`
		Rounds    int   `json:"announce-rounds"`
	}{Bandwidth: 1 << 40})
	if err != nil || !q.machine.SharedRam {
		return err
	}
	type capability struct {
		Name string `json:"capability"`
		On   bool   `json:"state"`
	}
	_, err = execute(q.monitor, "migrate-set-capabilities", struct {
		List []capability `json:"capabilities"`
	}{[]capability{{"x-ignore-shared", true}}})
	return err
}

// migrate returns when the state has all gone out, or come in. The machine's deadline bounds it.
func (q *QEMU) migrate(command, uri string) error {
	err := q.prepareMigration()
	if err == nil {
		_, err = execute(q.monitor, command, struct {
			URI string `json:"uri"`
		}{uri})
	}
	for ; err == nil; time.Sleep(time.Millisecond) {
		var answer json.RawMessage
		var progress struct{ Status string }
		if answer, err = execute(q.monitor, "query-migrate", struct{}{}); err == nil {
			err = json.Unmarshal(answer, &progress)
		}
		switch progress.Status {
		case "completed":
			return err
		case "failed":
			return errors.New("QEMU could not move the guest's state")
		}
	}
	return err
}

// Save pauses the guest for good, and copies its state from vmmd's end of the saving link. It takes the place of Wait.
func (q *QEMU) Save(to io.Writer, saving io.ReadCloser) error {
	copied := make(chan error, 1)
	go func() {
		defer saving.Close()
		_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{saving}, make([]byte, 1<<20)) // The wrappers hide calls that the jail lacks.
		copied <- err
	}()
	if _, err := execute(q.monitor, "stop", struct{}{}); err != nil {
		return err
	} else if err := q.migrate("migrate", "unix:"+savingWire); err != nil {
		return err
	}
	return <-copied
}

func (q *QEMU) restore() error {
	return q.migrate("migrate-incoming", fmt.Sprint("fd:", hypervisor.Descriptor(q.machine, "template")))
}

// templateArguments are those that a template adds.
func templateArguments(machine settings.Vmmd) (args []string) {
	ram, access := "draft-ram", "share=on"
	if machine.Template == settings.Template_restore {
		ram, access, args = "template-ram", "share=off,readonly=on,rom=off", []string{"-incoming", "defer"}
	}
	if machine.SharedRam {
		args = append(args, "-machine", "memory-backend=ram", "-object",
			fmt.Sprintf("memory-backend-file,id=ram,size=%dM,mem-path=/proc/self/fd/%d,%s", machine.MemoryMiB, hypervisor.Descriptor(machine, ram), access))
	}
	return args
}
