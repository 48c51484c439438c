package command

// defineModules adds the modules that come with Redis 8 and Valkey's bundle. What
// they tell COMMAND is not enough: JSON.MGET and CMS.MERGE own up to one key each,
// TS.READ does not say that it blocks, and some versions call an index a key.
//
// Arities differ between versions and makers, so these ask only for the keys.
func defineModules(define definer) {
	define(Read|Cacheable, span(1, 1, 1), `json.arrlen/-2 json.get/-2 json.objkeys/-2 json.objlen/-2 json.strlen/-2
		json.type/-2`)
	define(Read, span(1, 1, 1), `json.arrindex/-2 json.resp/-2
		bf.card/-2 bf.debug/-2 bf.exists/-2 bf.info/-2 bf.mexists/-2 bf.scandump/-2
		cf.count/-2 cf.debug/-2 cf.exists/-2 cf.info/-2 cf.mexists/-2 cf.scandump/-2 cms.info/-2 cms.query/-2
		tdigest.byrank/-2 tdigest.byrevrank/-2 tdigest.cdf/-2 tdigest.info/-2 tdigest.max/-2 tdigest.min/-2
		tdigest.quantile/-2 tdigest.rank/-2 tdigest.revrank/-2 tdigest.trimmed_mean/-2
		topk.count/-2 topk.info/-2 topk.list/-2 topk.query/-2
		ts.get/-2 ts.info/-2 ts.range/-2 ts.revrange/-2 ft.sugget/-2 ft.suglen/-2
		vcard/2 vdim/2 vemb/-3 vgetattr/3 vinfo/2 vismember/3 vlinks/-3 vrandmember/-2 vrange/-4`)
	define(Read, span(1, -2, 1), `json.mget/-3`)
	define(Read, span(2, 2, 1), `json.debug/-2`)
	define(Read, counted(1, 1), `ts.nrange/-3 ts.nrevrange/-3`)
	define(Read|Blocking, span(1, 1, 1), `ts.read/-3`)

	define(Write, span(1, 1, 1), `json.arrappend/-2 json.arrinsert/-2 json.arrpop/-2 json.arrtrim/-2 json.clear/-2
		json.del/-2 json.forget/-2 json.merge/-2 json.numincrby/-2 json.nummultby/-2 json.numpowby/-2 json.set/-2
		json.strappend/-2 json.toggle/-2
		bf.add/-2 bf.insert/-2 bf.load/-2 bf.loadchunk/-2 bf.madd/-2 bf.reserve/-2
		cf.add/-2 cf.addnx/-2 cf.compact/-2 cf.del/-2 cf.insert/-2 cf.insertnx/-2 cf.loadchunk/-2 cf.reserve/-2
		cms.incrby/-2 cms.initbydim/-2 cms.initbyprob/-2 tdigest.add/-2 tdigest.create/-2 tdigest.reset/-2
		topk.add/-2 topk.incrby/-2 topk.reserve/-2
		ts.add/-2 ts.alter/-2 ts.create/-2 ts.decrby/-2 ts.del/-2 ts.incrby/-2 ft.sugadd/-2 ft.sugdel/-2
		vadd/-5 vrem/3 vsetattr/4`)
	define(Write, span(1, 2, 1), `ts.createrule/-3 ts.deleterule/-3`)
	define(Write, span(1, -1, 3), `json.mset/-2 ts.madd/-2`)
	define(Write, both(span(1, 1, 1), counted(2, 1)), `cms.merge/-2 tdigest.merge/-2`)

	// Searches run on other threads, and hold up only their own connection.
	define(Read|Admin, span(1, 1, 1), `vsim/-4`)
	define(Read|Admin|Unplaced, nil, `ft.aggregate/-1 ft.hybrid/-1 ft.profile/-1 ft.search/-1
		ts.mget/-1 ts.mrange/-1 ts.mrevrange/-1 ts.queryindex/-1 ts.querylabels/-1`)
	define(Admin|Unplaced, nil, `ft.config/-1 ft.cursor/-1`)
	define(Read|Unplaced, nil, `ft._list/-1 ft.aliaslist/-1 ft.dictdump/-1 ft.explain/-1 ft.explaincli/-1 ft.info/-1
		ft.spellcheck/-1 ft.syndump/-1 ft.tagvals/-1`)
	define(Write|Unplaced, nil, `ft.aliasadd/-1 ft.aliasdel/-1 ft.aliasupdate/-1 ft.alter/-1 ft.create/-1 ft.dictadd/-1
		ft.dictdel/-1 ft.drop/-1 ft.dropindex/-1 ft.synupdate/-1`)
}
