// Package shard places keys: a key belongs to a slot, and a [Map] gives each
// slot to a shard. A [Directory] says where each tenant lives, and a [Fleet]
// routes tenants to SQL databases.
//
// Use a Fleet when one database, or one tenant in it, has outgrown its server.
// A tenant's logical shard never changes, adding a database moves nothing, and
// a tenant whose database is not known gets an error, never another database.
//
// Use a Map to spread keys over several servers when a key must never move unless
// someone moves it. Slots are Redis Cluster's, {tags} included. A stored Map
// keeps every slot where it is, however the list of shards is reordered or
// extended, and maps stored by this version open in every later one.
package shard

import "bytes"

// Slots is the number of slots, as in Redis Cluster.
const Slots = 16384

// Slot returns the slot of key, the same as Redis's CLUSTER KEYSLOT. If there
// is anything between the key's first "{" and the next "}", only that counts,
// so keys with the same tag share a slot. Slot does not allocate.
func Slot(key []byte) int {
	if open := bytes.IndexByte(key, '{'); open >= 0 {
		if n := bytes.IndexByte(key[open+1:], '}'); n > 0 {
			key = key[open+1:][:n]
		}
	}
	return int(crc16(key) % Slots)
}

// crc16 is CRC-16/XMODEM. It takes four bytes a step, so that their table
// lookups do not wait for each other.
func crc16(b []byte) uint16 {
	var crc uint16
	for ; len(b) >= 4; b = b[4:] {
		crc = crcTable[3][b[0]^byte(crc>>8)] ^ crcTable[2][b[1]^byte(crc)] ^ crcTable[1][b[2]] ^ crcTable[0][b[3]]
	}
	for _, c := range b {
		crc = crc<<8 ^ crcTable[0][c^byte(crc>>8)]
	}
	return crc
}

// crcTable[n][b] is the checksum of byte b followed by n zero bytes.
var crcTable = func() (table [4][256]uint16) {
	const polynomial = 0x1021
	for b := range 256 {
		crc := uint16(b) << 8
		for n := range table {
			for range 8 {
				crc = crc<<1 ^ crc>>15*polynomial
			}
			table[n][b] = crc
		}
	}
	return table
}()
