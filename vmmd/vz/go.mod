module quoll/vmmd/vz

go 1.27.3

require (
	github.com/Code-Hex/vz/v3 v3.7.1
	quoll v0.0.0
)

replace quoll => ../..
