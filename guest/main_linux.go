// Command guest is the VM's init and agent. It needs nothing from the image, and trusts the host.
// The host does not trust it: nothing here is a security boundary.
//
// The same program also runs as the servers of the shares, the clones and ssh, as the leader of a terminal, as
// modprobe, as its end of a copy, and as what starts an image's init, Docker and Docker's containers.
package main

import (
	"log"
	"os"
	"path/filepath"

	"quoll/guest/internal/clones"
	"quoll/guest/internal/copying"
	"quoll/guest/internal/engine"
	"quoll/guest/internal/ownsetup"
	"quoll/guest/internal/run"
	"quoll/guest/internal/shareserver"
	"quoll/guest/internal/sshserver"
	"quoll/guest/internal/system"
	"quoll/internal/bundle"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("quoll guest: ")
	switch {
	case len(os.Args) > 1 && os.Args[1] == shareserver.Argument:
		shareserver.Main()
	case len(os.Args) > 1 && os.Args[1] == clones.Argument:
		clones.Main(os.Args[2:])
	case len(os.Args) > 3 && os.Args[1] == run.LeaderArgument:
		run.Lead(os.Args[2], os.Args[3:])
	case len(os.Args) == 2 && os.Args[1] == agentwire.SSHArgument:
		sshserver.Main()
	case len(os.Args) == 2 && os.Args[1] == bundle.SetUpArgument:
		ownsetup.Main()
	case len(os.Args) > 4 && os.Args[1] == run.InitArgument:
		run.BecomeInit(os.Args[2], os.Args[3], os.Args[4:])
	case len(os.Args) == 2 && os.Args[1] == engine.Argument:
		engine.Main()
	case filepath.Base(os.Args[0]) == engine.Runtime:
		engine.RunContainer(os.Args[1:])
	case filepath.Base(os.Args[0]) == system.Modprobe:
		system.LoadModules(os.Args[1:])
	case os.Getpid() == 1:
		log.Print(runInit())
		system.PowerOff(false)
	default:
		copying.Main(os.Args[1:])
		link.ExitRunByHand()
	}
}
