package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

func (s *mysqlServer) Links(ctx context.Context) ([]Link, error) {
	who, err := s.identify(ctx)
	if err != nil {
		return nil, err
	}
	var t table
	if who.mariaDB {
		// MySQL's statement works here too, but hides named connections.
		t, err = s.table(ctx, "SHOW ALL SLAVES STATUS")
	} else {
		t, err = s.show(ctx, "SHOW REPLICA STATUS", "SHOW SLAVE STATUS")
	}
	if err != nil {
		return nil, err
	}
	if len(t.rows) == 0 {
		return nil, who.advise(ErrNotReplica)
	}

	modern := strings.NewReplacer("Master", "Source", "Slave", "Replica", "Connection_name", "Channel_Name")
	for i, name := range t.columns {
		t.columns[i] = modern.Replace(name)
	}
	links, kept := make([]Link, len(t.rows)), make(map[string]receipts)
	for i, row := range t.rows {
		status := make(map[string]string, len(row))
		for j, cell := range row {
			status[t.columns[j]] = cell.String
		}
		link, err := parseLink(status)
		if err != nil && status["Channel_Name"] != "" {
			return nil, fmt.Errorf("connection %q: %w", status["Channel_Name"], err)
		}
		if err != nil {
			return nil, err
		}
		r := s.receipts[link.Stream]
		link.Applied = r.refine(link, status["Retrieved_Gtid_Set"], status["Executed_Gtid_Set"])
		links[i], kept[link.Stream] = link, r
	}
	s.receipts = kept
	return links, nil
}

func parseLink(status map[string]string) (Link, error) {
	if io, apply := status["Replica_IO_Running"], status["Replica_SQL_Running"]; io != "Yes" || apply != "Yes" {
		message := fmt.Sprintf("replication not running; receive thread: %s, apply thread: %s", io, apply)
		if last := cmp.Or(status["Last_IO_Error"], status["Last_SQL_Errno"]); last != "" && last != "0" {
			// The apply thread's error is given by number, as its text quotes users' data.
			message += "; last error: " + last
		}
		return Link{}, errors.New(message)
	}
	estimate, err := strconv.ParseFloat(status["Seconds_Behind_Source"], 64)
	if err != nil {
		return Link{}, errors.New("the replica does not know how far behind it is")
	}
	received, err := binlogPosition(status["Source_Log_File"], status["Read_Source_Log_Pos"])
	if err != nil {
		return Link{}, err
	}
	applied, err := binlogPosition(status["Relay_Source_Log_File"], status["Exec_Source_Log_Pos"])
	return Link{
		Stream:   status["Source_Server_Id"],
		Source:   net.JoinHostPort(status["Source_Host"], status["Source_Port"]),
		Received: received,
		Applied:  applied,
		Estimate: estimate,
	}, err
}

// binlogPosition packs a file's number and an offset so that they sort. The
// offset gets 33 bits and the number, which servers keep under 2^31, the rest.
func binlogPosition(file, offset string) (uint64, error) {
	if file == "" {
		return 0, nil // nothing yet
	}
	number, err1 := strconv.ParseUint(file[strings.LastIndexByte(file, '.')+1:], 10, 31)
	at, err2 := strconv.ParseUint(offset, 10, 64)
	if err1 != nil || err2 != nil {
		return 0, fmt.Errorf("%q at %q is not a position in a binary log", file, offset)
	}
	return number<<33 | min(at, 1<<33-1), nil
}

// receipts are the latest positions that a replica had received, with the
// transactions that it then held.
//
// MySQL moves its applied position only at checkpoints, 300 ms apart, which would
// read as that much lag. Its set of executed transactions is always current.
type receipts []receipt

type receipt struct {
	position uint64
	gtids    gtidSet
}

// refine returns the furthest position known to be applied.
func (r *receipts) refine(link Link, retrieved, executed string) uint64 {
	const keep = 64
	if retrieved == "" {
		*r = nil
		return link.Applied
	}
	n := len(*r)
	if n > 0 && link.Received < (*r)[n-1].position {
		*r, n = nil, 0
	}
	if n == 0 || link.Received > (*r)[n-1].position {
		*r = append((*r)[max(n-keep, 0):], receipt{link.Received, parseGTIDs(retrieved)})
	}
	done := parseGTIDs(executed)
	for i, receipt := range slices.Backward(*r) {
		if done.contains(receipt.gtids) {
			*r = (*r)[i:]
			return max(link.Applied, receipt.position)
		}
	}
	return link.Applied
}

// gtidSet maps a server's UUID, with its tag if any, to ranges of transactions.
type gtidSet map[string][][2]uint64

// parseGTIDs reads text such as "3e11fa47-…:1-5:11:tag:1-2,\n2174b383-…:1".
func parseGTIDs(text string) gtidSet {
	set := make(gtidSet)
	for part := range strings.SplitSeq(text, ",") {
		uuid, rest, _ := strings.Cut(strings.TrimSpace(part), ":")
		key := uuid
		for field := range strings.SplitSeq(rest, ":") {
			from, to, _ := strings.Cut(field, "-")
			first, err1 := strconv.ParseUint(from, 10, 64)
			last, err2 := strconv.ParseUint(cmp.Or(to, from), 10, 64)
			if err1 != nil || err2 != nil {
				key = uuid + ":" + field
				continue
			}
			set[key] = append(set[key], [2]uint64{first, last})
		}
	}
	return set
}

// contains relies on the server having merged adjacent ranges.
func (s gtidSet) contains(other gtidSet) bool {
	for key, ranges := range other {
		for _, want := range ranges {
			covers := func(have [2]uint64) bool { return have[0] <= want[0] && want[1] <= have[1] }
			if !slices.ContainsFunc(s[key], covers) {
				return false
			}
		}
	}
	return true
}
