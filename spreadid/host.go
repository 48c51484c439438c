package spreadid

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
)

// HostMachine derives a machine ID from this host's name and, where it exists,
// /etc/machine-id. Pass it to [Fixed].
//
// It is a hash, so two hosts can get the same one: under the default layout,
// the chance is 4% among ten hosts. Assign or lease machine IDs for a fleet.
func (l Layout) HostMachine() (int, error) {
	name, err := os.Hostname()
	if err != nil {
		return 0, fmt.Errorf("spreadid: derive a machine ID: %w", err)
	}
	installation, _ := os.ReadFile("/etc/machine-id") // only some systems have one
	sum := sha256.Sum256(append(installation, name...))
	return int(binary.BigEndian.Uint32(sum[:]) % (1 << l.MachineBits)), nil
}
