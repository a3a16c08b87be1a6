package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/desktop"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/readfile"
)

// This file has a session's keeper: a quoll process with no terminal, which does all that `quoll agent` would while
// the agent runs and when it has ended.

// KeeperCommand is the quoll command that calls Keep.
const KeeperCommand = "keep-session"

// The descriptors that a keeper inherits. It closes the last once its session can be joined.
const (
	leaseFD = 3 + iota
	lockFD
	readyFD
)

const (
	// maxScreenText bounds what is kept of an agent's last screen.
	maxScreenText = 64 << 10

	// notifyInterval keeps a guest from flooding the desktop.
	notifyInterval = 10 * time.Second
)

// An end says how a session has ended.
type end struct {
	Version int    `json:"version"`
	Status  int    `json:"status"`
	Error   string `json:"error,omitempty"`

	// Screen is the guest's text.
	Screen string `json:"screen"`
}

const endVersion = 1

// startKeeper gives the lease to a new keeper. It returns when the session can be joined, or has ended.
func startKeeper(ctx context.Context, guest *leasedVM, j job) (store.Session, error) {
	session, lock, err := guest.vm.NewSession()
	if err != nil {
		return session, err
	}
	defer lock.Close()
	messages, err := os.OpenFile(session.MessagesPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return session, err
	}
	defer messages.Close()
	ready, keepersEnd, err := os.Pipe()
	if err != nil {
		return session, err
	}
	defer ready.Close()
	defer keepersEnd.Close()

	j.Command.SessionName = session.Name
	request, err := json.Marshal(j)
	if err != nil {
		return session, err
	}
	program, err := os.Executable()
	if err != nil {
		return session, err
	}
	keeper := exec.Command(program, KeeperCommand, guest.vm.Name)
	keeper.Stdin, keeper.Stdout, keeper.Stderr = bytes.NewReader(request), messages, messages
	keeper.ExtraFiles = []*os.File{guest.lease.File(), lock, keepersEnd}
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := keeper.Start(); err != nil {
		return session, err
	}
	go func() { _ = keeper.Wait() }()                               // It says itself how it went.
	_ = errors.Join(guest.lease.File().Close(), keepersEnd.Close()) // Nothing was written to either.

	stopWatching := context.AfterFunc(ctx, func() { _ = keeper.Process.Signal(syscall.SIGTERM) }) // It may have ended.
	defer stopWatching()
	_, _ = ready.Read(make([]byte, 1)) // It only ever ends.
	return session, nil
}

// Keep is the keeper of a session in the VM of that name. Its stdin has the job.
func Keep(m vm.Manager, name string) error {
	signals := attach.CatchSignals()
	for _, fd := range []int{leaseFD, lockFD, readyFD} {
		syscall.CloseOnExec(fd)
	}
	request, err := readfile.All(os.Stdin, "the job", agentwire.MaxRequest)
	if err != nil {
		return err
	}
	var j job
	if err := json.Unmarshal(request, &j); err != nil {
		return err
	}
	v, record, err := m.Find(name)
	if err != nil {
		return err
	}
	k := &keeper{vm: v, record: record, limiter: rate.NewLimiter(rate.Every(notifyInterval), 2)}
	k.sayReady = sync.OnceFunc(func() { _ = syscall.Close(readyFD) }) // Nothing was written to it.
	guest := &leasedVM{vm: v, record: record, lease: store.InheritedLease(os.NewFile(leaseFD, "lease"))}
	result, runErr := j.run(m, guest, attach.Execution{
		NoStdin: true,
		Signals: signals,
		Streams: &attach.Streams{Out: k, Err: &k.screen},
	})

	session := v.Session(j.Command.SessionName)
	ended := end{Version: endVersion, Status: result.Status, Screen: string(k.screen)}
	if runErr != nil {
		ended.Error = runErr.Error()
	}
	if !session.IsViewed() {
		k.notify("has ended", "See what it did with")
	}
	return store.Save(m.Home, session.EndPath(), ended)
}

// A keeper takes its session's events as an io.Writer. The guest chooses them, and none of their words.
type keeper struct {
	vm       store.VM
	record   store.Record
	sayReady func()
	limiter  *rate.Limiter
	screen   tail
}

var eventNews = map[byte]string{
	agentwire.SessionBell:    "has rung the bell",
	agentwire.SessionWaits:   "waits for you",
	agentwire.SessionHasLink: "has a link for you",
}

func (k *keeper) Write(events []byte) (int, error) {
	k.sayReady()
	for _, event := range events {
		if news := eventNews[event]; news != "" && k.limiter.Allow() {
			go k.notify(news, "Return to it with")
		}
	}
	return len(events), nil
}

func (k *keeper) notify(news, advice string) {
	title := k.vm.Name + " " + news
	desktop.Notify(context.Background(), workdir.Projects(k.record.Settings), title, advice+": quoll attach "+k.vm.Name)
}

// A tail is the last of what has been written to it.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	all := append(*t, data...)
	*t = all[max(0, len(all)-maxScreenText):]
	return len(data), nil
}
