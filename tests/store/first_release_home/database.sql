BEGIN TRANSACTION;
CREATE TABLE accounts (
	person VARCHAR NOT NULL, 
	server VARCHAR NOT NULL, 
	sealed VARCHAR, 
	key_id VARCHAR, 
	leased_until FLOAT NOT NULL, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_accounts PRIMARY KEY (person, server)
);
INSERT INTO "accounts" VALUES('alice','mail','Hktc6lJ26IsPY2MViySuWhMSIOESZn-vbkb5Tz0HVssdKBi4eJMHqRljVAHr2mkMEikLmwRrI6N2QvmXjqZUmT2OYf7R3t56vJHgGQHjboJYTKu7nOZtJnfF2sa8h6qYW3borHsaT6sNfYvyGJ_dZH07xz48GXOQW8dHAyb2nTFY-yPFAueLFPBYda2Pfqrkio5hOo2YYJWotUEUxx80JLH_ZzAbxOVPF-Q0GB0Gac1McyJc2hL0ya1KV2uDgoHmos9nPtTEon8Xr3-avNgvf22d9gpw','21e5d3086a27a455',0.0,7);
CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY);
INSERT INTO "alembic_version" VALUES('0005');
CREATE TABLE allowances (
	id VARCHAR NOT NULL, 
	person VARCHAR NOT NULL, 
	terms JSON NOT NULL, 
	granted_by VARCHAR NOT NULL, 
	created_at FLOAT NOT NULL, 
	expires_at FLOAT, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_allowances PRIMARY KEY (id)
);
INSERT INTO "allowances" VALUES('3b76e41700','alice','{"destination": "allowed@elsewhere.example", "server": null, "subject": null, "folder": null, "values": null, "covers_secrets": false}','os:admin',1.79868763382401299476e+09,NULL,14);
CREATE TABLE api_keys (
	id VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	name VARCHAR, 
	user_name VARCHAR NOT NULL, 
	group_names JSON NOT NULL, 
	created_at DATETIME NOT NULL, 
	revoked_at DATETIME, 
	CONSTRAINT pk_api_keys PRIMARY KEY (id), 
	CONSTRAINT uq_api_keys_digest UNIQUE (digest)
);
INSERT INTO "api_keys" VALUES('key-378999a95625','ab1a90a446894f668b244051179c3970214d11f297d503ab612dfcc5f6855eaf','cursor','owner','[]','2026-12-31 03:26:48.238380',NULL);
INSERT INTO "api_keys" VALUES('key-0726401aed6d','8745e8d9bdcf63726e17d25399a2a7cf4d9622e86b4b7975c3d74b99cf6d0769',NULL,'alice','["staff"]','2026-12-31 03:26:50.529167',NULL);
INSERT INTO "api_keys" VALUES('key-61573c7949fe','9895ff41d8dc2de3b0ca131ce20c8e1e1bdc9a3b3f75fe10722210492eacb7f6',NULL,'bob','["staff"]','2026-12-31 03:26:52.928587',NULL);
INSERT INTO "api_keys" VALUES('key-b758bdd808bf','7bb04b428c93c84e54253d21ffb11457d67d3e2c8c1f49c30959ff580a05f8ce',NULL,'revoked','["staff"]','2026-12-31 03:26:56.107967','2026-12-31 03:26:58.568660');
CREATE TABLE approvals (
	id VARCHAR NOT NULL, 
	person VARCHAR NOT NULL, 
	client VARCHAR NOT NULL, 
	fingerprint VARCHAR NOT NULL, 
	state VARCHAR NOT NULL, 
	summary JSON NOT NULL, 
	sealed VARCHAR NOT NULL, 
	created_at FLOAT NOT NULL, 
	expires_at FLOAT NOT NULL, 
	decided_by VARCHAR, 
	CONSTRAINT pk_approvals PRIMARY KEY (id)
);
INSERT INTO "approvals" VALUES('b2bbe2ebfca9','alice','key-0726401aed6d','09bb97ae302f76d6b92a84981c8d80f88fc6722fbbd1a76682484dbe88fb520c','approved','{"method": "tools/call", "server": "desk", "subject": "desk__send", "effect": "send", "reason": "untrusted_destination", "call_id": "01a2ca232028ecd72013903847bc", "marks": [["desk", "inbox", ["private", "untrusted"], 1798687629.2239957, "01a2ca231f939a4176fc866ad372"]], "is_always_tainted": false}','Tc_oA57WYZhHPCB_GqEpEciMMrmaHjm0l_vGuftEyRWNNfgXza6A5PvqbFXEkr3zYrbR5c2H-KoCV3EwMwdnMRIunsWmwQzRN-KnwzBsmmesLL155c3Qr-16GJrh1hCTUEy33WxzdjJTjYj2Fq6uiql1iKBigZuetv9tJS4dTQ',1.79868762936833834643e+09,1.79869123149626803401e+09,'os:admin');
INSERT INTO "approvals" VALUES('d664ab7c86d6','alice','key-0726401aed6d','f18962128a82450e2de49e69db49e062191d7e808841eaf1fa3dd1e8d9c0de18','spent','{"method": "tools/call", "server": "desk", "subject": "desk__send", "effect": "send", "reason": "untrusted_destination", "call_id": "01a2ca2320a36536fc55602a5666", "marks": [["desk", "inbox", ["private", "untrusted"], 1798687629.2239957, "01a2ca231f939a4176fc866ad372"]], "is_always_tainted": false}','A0h9i524xGfPY79QAHZaZIzVPR_joUIE20zZFu3KBKFHLa3x8BjXAIyNRAdGux2O3KvxyAazzjah750pfbrz3qbS_MtVAdyIImCr1XiBQZF_bFqpm61_EQkFHZ1iUaTdWxhdGnf3HEEGbqRl',1.7986876294772253036e+09,1.79869123375970458981e+09,'os:admin');
INSERT INTO "approvals" VALUES('6321260fac5d','alice','key-0726401aed6d','e3109aa54e394dfa6312b6a00836954919c5d196ca9fa37629781dcb19091113','pending','{"method": "tools/call", "server": "desk", "subject": "desk__send", "effect": "send", "reason": "untrusted_destination", "call_id": "01a2ca2320d37288242ec8705365", "marks": [["desk", "inbox", ["private", "untrusted"], 1798687629.2239957, "01a2ca231f939a4176fc866ad372"]], "is_always_tainted": false}','SDZR67yXYEmdMsgcBx9FuwLlZGtp5cWC_5xRcwHk4g9vsCxbNCbeO7a36QDHaIyS5UPrHAobOIcVAClUw01C59sMwEK5ni_DjiM6NXV4Xy5_P9hI11NKeNi7M6mVYcVUxVS30bKp',1.79868762952754902839e+09,1.79869122952754902835e+09,NULL);
CREATE TABLE audit (
	seq INTEGER NOT NULL, 
	time VARCHAR NOT NULL, 
	event VARCHAR NOT NULL, 
	call_id VARCHAR, 
	user VARCHAR, 
	client VARCHAR, 
	action VARCHAR NOT NULL, 
	server VARCHAR, 
	tool VARCHAR, 
	outcome VARCHAR, 
	detail VARCHAR NOT NULL, 
	hash VARCHAR NOT NULL, 
	CONSTRAINT pk_audit PRIMARY KEY (seq)
);
INSERT INTO "audit" VALUES(1,'2026-12-31T03:26:48.295Z','admin',NULL,'os:admin',NULL,'keys.create',NULL,NULL,'ok','{"id":"key-378999a95625","of":"owner","groups":[]}','9866394d66c391f6917e419fa72adfcd7da20a05fe429c7c3b8aba22e2218cbb');
INSERT INTO "audit" VALUES(2,'2026-12-31T03:26:50.600Z','admin',NULL,'os:admin',NULL,'keys.create',NULL,NULL,'ok','{"id":"key-0726401aed6d","of":"alice","groups":["staff"]}','a96ff7ead385d876fc094c25fed998474d491552199a912cea53439acdca58a3');
INSERT INTO "audit" VALUES(3,'2026-12-31T03:26:53.035Z','admin',NULL,'os:admin',NULL,'keys.create',NULL,NULL,'ok','{"id":"key-61573c7949fe","of":"bob","groups":["staff"]}','774a1f02cafe51156d0b41987d2c06adea724abfdb3ca119511d573beac71010');
INSERT INTO "audit" VALUES(4,'2026-12-31T03:26:56.152Z','admin',NULL,'os:admin',NULL,'keys.create',NULL,NULL,'ok','{"id":"key-b758bdd808bf","of":"revoked","groups":["staff"]}','35d4f5b7588b2e73bc974695860dd5b894e4311d388fe5463bf88799ea2ccfa4');
INSERT INTO "audit" VALUES(5,'2026-12-31T03:26:58.619Z','admin',NULL,'os:admin',NULL,'keys.revoke',NULL,NULL,'ok','{"id":"key-b758bdd808bf","of":"revoked"}','e9a185d94969dd673a1bd7978e10a804dc159639416705cba6db14e8f4992ff1');
INSERT INTO "audit" VALUES(6,'2026-12-31T03:27:01.296Z','admin',NULL,'os:admin',NULL,'start',NULL,NULL,'ok','{"version":"0.1.0","config":"7904cf5bed5ea7ac2d00c09764c58775d9b1010622c2891b206ab696a7ea5e89"}','408ad2dd7d15fa7aa14fd850b07f84fcc47ade3467316c7768449ebd3dbd7bc8');
INSERT INTO "audit" VALUES(7,'2026-12-31T03:27:02.823Z','call','01a2ca23069c2c426f20f0b81a72','bob','key-61573c7949fe','tools/call','desk','desk__edit',NULL,'{}','c0c25d5a7e6a02a730dd89c6b66353cc14dbbce342e6f7150ba7ab95835e1921');
INSERT INTO "audit" VALUES(8,'2026-12-31T03:27:02.844Z','outcome','01a2ca23069c2c426f20f0b81a72','bob','key-61573c7949fe','tools/call','desk','desk__edit','ok','{"ms":31}','778c367888df2816400dc830367f52ce178354f81b4db90ec8bdb843a0d8728e');
INSERT INTO "audit" VALUES(9,'2026-12-31T03:27:03.696Z','call','01a2ca230858de978ab9da4b0fc0','bob','key-61573c7949fe','tools/call','desk','desk__edit',NULL,'{}','67fa3fe348c2914bfce6510311a8912e11aca23edcf2f11ec75d87c6dea3eb69');
INSERT INTO "audit" VALUES(10,'2026-12-31T03:27:03.703Z','outcome','01a2ca230858de978ab9da4b0fc0','bob','key-61573c7949fe','tools/call','desk','desk__edit','ok','{"ms":447}','0d5611ac96f5b54d1afcba6cd425d49c15b872de82056f99cfc3cbd2fa5aa388');
INSERT INTO "audit" VALUES(11,'2026-12-31T03:27:06.605Z','admin',NULL,'os:admin',NULL,'login',NULL,NULL,'ok','{"of":"alice","groups":[]}','9eb39be5088dc79b8645d4b34fb5afa277248c0679bc35229fa1a780563dce4f');
INSERT INTO "audit" VALUES(12,'2026-12-31T03:27:06.826Z','admin',NULL,'alice',NULL,'sign_in',NULL,NULL,'ok','{"by":"link","groups":[]}','9a46218f74f75cb505615abf290c6e8d9538d3f6952cef08e9fd41cec51dd891');
INSERT INTO "audit" VALUES(13,'2026-12-31T03:27:06.992Z','refusal','01a2ca2316ef42bad4b000881f40','alice','key-0726401aed6d','tools/call',NULL,'mail__clock','sign_in_required','{}','adc6d8917a9cccff3108566d9d59ca058c89044d2a24c4773acba9bcfbecbd43');
INSERT INTO "audit" VALUES(14,'2026-12-31T03:27:07.307Z','admin',NULL,'alice',NULL,'account.connect',NULL,NULL,'ok','{"server":"mail"}','ca89a0a940c36f0f2423c65b3513ff94b96b15ef8a0bcd4b5006112a1a326b38');
INSERT INTO "audit" VALUES(15,'2026-12-31T03:27:07.792Z','call','01a2ca231867dbdb4eda4d7cc77b','alice','key-0726401aed6d','tools/call','mail','mail__clock',NULL,'{}','fd3b5d443e3f8033bd539e5f9183fce074e3e04825db15bd4de7b321aeb16399');
INSERT INTO "audit" VALUES(16,'2026-12-31T03:27:07.812Z','outcome','01a2ca231867dbdb4eda4d7cc77b','alice','key-0726401aed6d','tools/call','mail','mail__clock','ok','{"ms":444}','389303831ddd443df8534f7e551fd36f8d5a3822e2a2e2c7a2dadae742c0b9eb');
INSERT INTO "audit" VALUES(17,'2026-12-31T03:27:08.296Z','admin',NULL,NULL,'app-89457065ac329604c748c4d3','oauth.register',NULL,NULL,'ok','{"name":"An app with no name","address":"127.0.0.1"}','5b5c1b8212e873cc1379d334f4567d5cf41ae78af895992342666d856c4f20a6');
INSERT INTO "audit" VALUES(18,'2026-12-31T03:27:08.423Z','admin',NULL,'alice','app-89457065ac329604c748c4d3','oauth.consent',NULL,NULL,'ok','{"redirect_uri":"http://127.0.0.1:9/app","endpoint":"/mcp"}','6779b4c25141ffa10077e7664125fa97b028e21870f99adb72b196d4f7042422');
INSERT INTO "audit" VALUES(19,'2026-12-31T03:27:09.107Z','admin',NULL,'alice','app-89457065ac329604c748c4d3','oauth.token',NULL,NULL,'ok','{"grant":"682de250f4db5861f953e1574bafa882","type":"authorization_code"}','71945d4b046c3ba448bbb90efb52ebc6f720466dff0152cd59f21d3b61c4bd65');
INSERT INTO "audit" VALUES(20,'2026-12-31T03:27:09.204Z','call','01a2ca231f939a4176fc866ad372','alice','key-0726401aed6d','tools/call','desk','desk__inbox',NULL,'{}','bf35472fd319a1cdd85e7155e57ebc1f7ddda71d7b0d1ba487590295a78bb3f4');
INSERT INTO "audit" VALUES(21,'2026-12-31T03:27:09.341Z','outcome','01a2ca231f939a4176fc866ad372','alice','key-0726401aed6d','tools/call','desk','desk__inbox','ok','{"ms":137}','2e041385937d25d8f05345e7312ee8c60aeeeafac7ac3d0be664208c586513db');
INSERT INTO "audit" VALUES(22,'2026-12-31T03:27:09.453Z','refusal','01a2ca232028ecd72013903847bc','alice','key-0726401aed6d','tools/call','desk','desk__send','untrusted_destination','{"arguments":{"to":"approved@elsewhere.example","note":"größe"},"approval":"b2bbe2ebfca9","after":[{"source":"desk__inbox","reads":["private","untrusted"],"time":"2026-12-31T03:27:09.223Z","call_id":"01a2ca231f939a4176fc866ad372"}]}','0f354374ba541396f0b0ecb546487e6213e1aced97b49647c506594d144cc48b');
INSERT INTO "audit" VALUES(23,'2026-12-31T03:27:09.506Z','refusal','01a2ca2320a36536fc55602a5666','alice','key-0726401aed6d','tools/call','desk','desk__send','untrusted_destination','{"arguments":{"to":"allowed@elsewhere.example"},"approval":"d664ab7c86d6","after":[{"source":"desk__inbox","reads":["private","untrusted"],"time":"2026-12-31T03:27:09.223Z","call_id":"01a2ca231f939a4176fc866ad372"}]}','51037fe2a3e4495ba445bb08e49c9494fc24d1c4ee8d8e4176ed102f2d8bb4e0');
INSERT INTO "audit" VALUES(24,'2026-12-31T03:27:09.551Z','refusal','01a2ca2320d37288242ec8705365','alice','key-0726401aed6d','tools/call','desk','desk__send','untrusted_destination','{"arguments":{"to":"open@elsewhere.example"},"approval":"6321260fac5d","after":[{"source":"desk__inbox","reads":["private","untrusted"],"time":"2026-12-31T03:27:09.223Z","call_id":"01a2ca231f939a4176fc866ad372"}]}','af67f6d74fd66a2498e34445250dd82ff530ef2edd4136f88667e29c7f5f3a35');
INSERT INTO "audit" VALUES(25,'2026-12-31T03:27:11.485Z','admin',NULL,'os:admin',NULL,'approvals.approve',NULL,NULL,'ok','{"also":[],"approval":"b2bbe2ebfca9","tool":"desk__send","call_id":"01a2ca232028ecd72013903847bc","of":"alice","through":"key-0726401aed6d"}','9a29d9abd204af44daf353676951f1d3f0e3cc73caf0db703640a88a997c3f09');
INSERT INTO "audit" VALUES(26,'2026-12-31T03:27:13.757Z','admin',NULL,'os:admin',NULL,'approvals.approve',NULL,NULL,'ok','{"also":["trust allowed@elsewhere.example"],"approval":"d664ab7c86d6","tool":"desk__send","call_id":"01a2ca2320a36536fc55602a5666","of":"alice","through":"key-0726401aed6d"}','03682655ba3b831db80430d14975a3f6b7ae5a3211db992426f48cc2b2eec88b');
INSERT INTO "audit" VALUES(27,'2026-12-31T03:27:14.179Z','call','01a2ca2332709aff754bc024e51f','alice','key-0726401aed6d','tools/call','desk','desk__send',NULL,'{"arguments":{"to":"allowed@elsewhere.example"},"approval":"d664ab7c86d6","approved_by":"os:admin"}','bb508fc53177fcc65263d2aa38d674dfd02a2d6bc50e0ea249123390bb4e015b');
INSERT INTO "audit" VALUES(28,'2026-12-31T03:27:14.188Z','outcome','01a2ca2332709aff754bc024e51f','alice','key-0726401aed6d','tools/call','desk','desk__send','ok','{"ms":156}','74fce9dc42dcf68dc7a181388e8f49f9d3b0a98f5b5549cd266684faa4f26770');
INSERT INTO "audit" VALUES(29,'2026-12-31T03:27:16.651Z','admin',NULL,'os:admin',NULL,'block',NULL,NULL,'ok','{"target":"tool:desk__purge","reason":"Too risky"}','c6399faaa3863155c38ab319ee970289e81a60627ec03927ba920ac2eb40768e');
INSERT INTO "audit" VALUES(30,'2026-12-31T03:27:19.039Z','admin',NULL,'os:admin',NULL,'stop',NULL,NULL,'ok','{}','6173fcc4bd2dbd18bb625b4f14743b4956c6464e09174b9b371342467e5bcf45');
CREATE TABLE audit_checkpoints (
	kind VARCHAR NOT NULL, 
	seq BIGINT NOT NULL, 
	hash VARCHAR NOT NULL, 
	time VARCHAR NOT NULL, 
	"key" VARCHAR NOT NULL, 
	signature VARCHAR NOT NULL, 
	CONSTRAINT pk_audit_checkpoints PRIMARY KEY (kind, seq)
);
INSERT INTO "audit_checkpoints" VALUES('reached',1,'9866394d66c391f6917e419fa72adfcd7da20a05fe429c7c3b8aba22e2218cbb','2026-12-31T03:26:48.332Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','JNYa7qjEIr3sT13P+VUsxxPmBwzfg3M0Kfs3eiPfo6F1MN1tP/9jRd8eznDtGqIuTDRf3YEdPSgkaOkM9pJICg==');
INSERT INTO "audit_checkpoints" VALUES('reached',2,'a96ff7ead385d876fc094c25fed998474d491552199a912cea53439acdca58a3','2026-12-31T03:26:50.623Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','OkU9BZhxUxgYuE2yteBtltxv7NXadXes+8ePTwdX++XRlxfW5A6pReLlE/Mp6IAaARFcujauEc/8546INs4LCA==');
INSERT INTO "audit_checkpoints" VALUES('reached',3,'774a1f02cafe51156d0b41987d2c06adea724abfdb3ca119511d573beac71010','2026-12-31T03:26:53.075Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','GVLj+0gIPkij32GfFER9f9W6rBcutPFO8f31q/YzEgi9lFD7lSG2oVeHuX3GLX5qs/aroPqBjddicfLz0I4tDg==');
INSERT INTO "audit_checkpoints" VALUES('reached',4,'35d4f5b7588b2e73bc974695860dd5b894e4311d388fe5463bf88799ea2ccfa4','2026-12-31T03:26:56.172Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','g3WdIfIoOZiCVcR4BJ9yuqV1zL93kN0oytl61ZyEq2K4m3ReRhgiAfGbdgOUWH+ZAhVW93k2TvBWbjqg0W9tBQ==');
INSERT INTO "audit_checkpoints" VALUES('reached',5,'e9a185d94969dd673a1bd7978e10a804dc159639416705cba6db14e8f4992ff1','2026-12-31T03:26:58.651Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','BS3RfHT6jKL9+taT0Jgk2uYFE68w7qkJziqsS3RTdnuq5GEHsgEmkEvAh6wgE67fAXrRhHfs0fH4KEbrvf7IBA==');
INSERT INTO "audit_checkpoints" VALUES('reached',11,'9eb39be5088dc79b8645d4b34fb5afa277248c0679bc35229fa1a780563dce4f','2026-12-31T03:27:06.687Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','SItbfmAtZlLUwwYRsXGCFcQRP5Sb86hleyisbmkJVUXVxH9s7heElFQylv3HbhMZkVQ2z+/i1tmzH98WQP+yAg==');
INSERT INTO "audit_checkpoints" VALUES('reached',25,'9a29d9abd204af44daf353676951f1d3f0e3cc73caf0db703640a88a997c3f09','2026-12-31T03:27:11.535Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','2YR714ofhrZVIi/re9eCTfU+dWz6SklIcm7CJwkOFmUGhg9ML7zy4n97vGEQwFC2Hkdg7D1r5y0ssbFA8hsQDg==');
INSERT INTO "audit_checkpoints" VALUES('reached',26,'03682655ba3b831db80430d14975a3f6b7ae5a3211db992426f48cc2b2eec88b','2026-12-31T03:27:13.935Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','Ghk1678Yx4Nl7ZnPIkpdiswCxvXmRAUwdnA2UaEihcr4C9FObtQDwnOmgTv2aJ8+DSeNsjIJAsQE6wFx7qv5DQ==');
INSERT INTO "audit_checkpoints" VALUES('reached',29,'c6399faaa3863155c38ab319ee970289e81a60627ec03927ba920ac2eb40768e','2026-12-31T03:27:16.743Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','ryuqO1UBsH/XNoiNeM76hVTk6fT/i7gwAhPr2cmsnuHXnjqAfr6xCVZgwQirZKYYVIsXSi8RPj5dF5THNDXdCg==');
INSERT INTO "audit_checkpoints" VALUES('reached',30,'6173fcc4bd2dbd18bb625b4f14743b4956c6464e09174b9b371342467e5bcf45','2026-12-31T03:27:19.095Z','BvwQ+ho+RoDBtekEosctkkkhqnKu4tcvBJiXo/uF+Ds=','nr9gccJ7UL5Gbr46J/e41DYc8QFDdrSlpIQO3BaAjk+Q4vYJOSh1P6uyxa1oiyPIxv3Azp8fO4zrEw7S+SNFAQ==');
CREATE TABLE audit_head (
	kind VARCHAR NOT NULL, 
	seq BIGINT NOT NULL, 
	hash VARCHAR NOT NULL, 
	time VARCHAR NOT NULL, 
	"key" VARCHAR NOT NULL, 
	signature VARCHAR NOT NULL, 
	CONSTRAINT pk_audit_head PRIMARY KEY (kind)
);
CREATE TABLE audit_inbox (
	id BIGINT NOT NULL, 
	seal BLOB NOT NULL, 
	body BLOB NOT NULL, 
	CONSTRAINT pk_audit_inbox PRIMARY KEY (id)
);
CREATE TABLE audit_writers (
	id VARCHAR NOT NULL, 
	last_group BIGINT NOT NULL, 
	seen_at FLOAT NOT NULL, 
	CONSTRAINT pk_audit_writers PRIMARY KEY (id)
);
CREATE TABLE blocks (
	target VARCHAR NOT NULL, 
	reason VARCHAR, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_blocks PRIMARY KEY (target)
);
INSERT INTO "blocks" VALUES('tool:desk__purge','Too risky','2026-12-31 03:27:16.619807');
CREATE TABLE definitions (
	server VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	body VARCHAR NOT NULL, 
	is_reviewed BOOLEAN NOT NULL, 
	CONSTRAINT pk_definitions PRIMARY KEY (server, digest)
);
INSERT INTO "definitions" VALUES('notes','sha256:586939213dc9bc7419b04351957fe4f22f9e66bee1980b73bdaab4966b589cd2','{"name":"instructions","description":""}',0);
INSERT INTO "definitions" VALUES('notes','sha256:555feccf94d34f10822ac282c01dde0d4b4cc36e7ba4551706861386422411f2','{"name":"send","inputSchema":{"type":"object","properties":{}},"description":"The send tool."}',0);
INSERT INTO "definitions" VALUES('notes','sha256:17e64aef13d39227d3fe8b933abdc526e3195a17bf1352c2508f01a938bb1990','{"name":"purge","inputSchema":{"type":"object","properties":{}},"description":"The purge tool."}',0);
INSERT INTO "definitions" VALUES('notes','sha256:e3be3d60274ec90691209900cca8dd3b17d52dd137c083c955c4a4ffbbafe7ac','{"name":"edit","inputSchema":{"type":"object","properties":{}},"description":"Edits a file."}',0);
INSERT INTO "definitions" VALUES('notes','sha256:6739090f35c4b690e43c638076a1581d48c3f58e02a080b6f06202b18b3e5235','{"name":"clock","inputSchema":{"type":"object","properties":{}},"description":"The clock tool."}',0);
INSERT INTO "definitions" VALUES('notes','sha256:f8b0d5b90433b4d140f7a9e5798766c8d09d53c5999d9d1114009a4692623fe2','{"name":"inbox","inputSchema":{"type":"object","properties":{}},"description":"The inbox tool."}',0);
INSERT INTO "definitions" VALUES('desk','sha256:f8b0d5b90433b4d140f7a9e5798766c8d09d53c5999d9d1114009a4692623fe2','{"name":"inbox","inputSchema":{"type":"object","properties":{}},"description":"The inbox tool."}',0);
INSERT INTO "definitions" VALUES('desk','sha256:555feccf94d34f10822ac282c01dde0d4b4cc36e7ba4551706861386422411f2','{"name":"send","inputSchema":{"type":"object","properties":{}},"description":"The send tool."}',0);
INSERT INTO "definitions" VALUES('desk','sha256:6739090f35c4b690e43c638076a1581d48c3f58e02a080b6f06202b18b3e5235','{"name":"clock","inputSchema":{"type":"object","properties":{}},"description":"The clock tool."}',0);
INSERT INTO "definitions" VALUES('desk','sha256:17e64aef13d39227d3fe8b933abdc526e3195a17bf1352c2508f01a938bb1990','{"name":"purge","inputSchema":{"type":"object","properties":{}},"description":"The purge tool."}',0);
INSERT INTO "definitions" VALUES('desk','sha256:e3be3d60274ec90691209900cca8dd3b17d52dd137c083c955c4a4ffbbafe7ac','{"name":"edit","inputSchema":{"type":"object","properties":{}},"description":"Edits a file."}',0);
INSERT INTO "definitions" VALUES('desk','sha256:586939213dc9bc7419b04351957fe4f22f9e66bee1980b73bdaab4966b589cd2','{"name":"instructions","description":""}',0);
INSERT INTO "definitions" VALUES('mail','sha256:586939213dc9bc7419b04351957fe4f22f9e66bee1980b73bdaab4966b589cd2','{"name":"instructions","description":""}',0);
INSERT INTO "definitions" VALUES('mail','sha256:555feccf94d34f10822ac282c01dde0d4b4cc36e7ba4551706861386422411f2','{"name":"send","inputSchema":{"type":"object","properties":{}},"description":"The send tool."}',0);
INSERT INTO "definitions" VALUES('mail','sha256:17e64aef13d39227d3fe8b933abdc526e3195a17bf1352c2508f01a938bb1990','{"name":"purge","inputSchema":{"type":"object","properties":{}},"description":"The purge tool."}',0);
INSERT INTO "definitions" VALUES('mail','sha256:e3be3d60274ec90691209900cca8dd3b17d52dd137c083c955c4a4ffbbafe7ac','{"name":"edit","inputSchema":{"type":"object","properties":{}},"description":"Edits a file."}',0);
INSERT INTO "definitions" VALUES('mail','sha256:6739090f35c4b690e43c638076a1581d48c3f58e02a080b6f06202b18b3e5235','{"name":"clock","inputSchema":{"type":"object","properties":{}},"description":"The clock tool."}',0);
INSERT INTO "definitions" VALUES('mail','sha256:f8b0d5b90433b4d140f7a9e5798766c8d09d53c5999d9d1114009a4692623fe2','{"name":"inbox","inputSchema":{"type":"object","properties":{}},"description":"The inbox tool."}',0);
CREATE TABLE directory_names (
	name VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	holder VARCHAR NOT NULL, 
	is_open BOOLEAN NOT NULL, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_directory_names PRIMARY KEY (name, kind, holder)
);
CREATE TABLE identities (
	issuer VARCHAR NOT NULL, 
	person VARCHAR NOT NULL, 
	subject VARCHAR NOT NULL, 
	group_names JSON NOT NULL, 
	seen_at FLOAT NOT NULL, 
	CONSTRAINT pk_identities PRIMARY KEY (issuer, person)
);
CREATE TABLE leases (
	id VARCHAR NOT NULL, 
	url VARCHAR, 
	heard BIGINT NOT NULL, 
	expires_at FLOAT NOT NULL, 
	CONSTRAINT pk_leases PRIMARY KEY (id)
);
CREATE TABLE oauth_clients (
	id VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	redirect_uris JSON NOT NULL, 
	secret_digest VARCHAR, 
	created_at FLOAT NOT NULL, 
	used_at FLOAT, 
	CONSTRAINT pk_oauth_clients PRIMARY KEY (id)
);
INSERT INTO "oauth_clients" VALUES('app-89457065ac329604c748c4d3','An app with no name','["http://127.0.0.1:9/app"]',NULL,1.79868762821240472798e+09,1.79868762895978260042e+09);
CREATE TABLE oauth_grants (
	id VARCHAR NOT NULL, 
	person VARCHAR NOT NULL, 
	user_name VARCHAR NOT NULL, 
	group_names JSON NOT NULL, 
	client VARCHAR NOT NULL, 
	redirect_uri VARCHAR, 
	vouched_by VARCHAR NOT NULL, 
	endpoint VARCHAR NOT NULL, 
	generation INTEGER NOT NULL, 
	created_at FLOAT NOT NULL, 
	rotated_at FLOAT NOT NULL, 
	expires_at FLOAT NOT NULL, 
	revoked_in BIGINT, 
	regrouped_in BIGINT, 
	CONSTRAINT pk_oauth_grants PRIMARY KEY (id)
);
INSERT INTO "oauth_grants" VALUES('682de250f4db5861f953e1574bafa882','alice','alice','[]','app-89457065ac329604c748c4d3','http://127.0.0.1:9/app','link','/mcp',0,1.79868762901553583145e+09,1.79868762901553583145e+09,1.80127962901553583148e+09,NULL,NULL);
CREATE TABLE pins (
	server VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	person VARCHAR NOT NULL, 
	client VARCHAR NOT NULL, 
	accepted JSON NOT NULL, 
	waiting JSON NOT NULL, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_pins PRIMARY KEY (server, kind, person, client)
);
INSERT INTO "pins" VALUES('notes','instructions','','modern {}','{"instructions": "sha256:586939213dc9bc7419b04351957fe4f22f9e66bee1980b73bdaab4966b589cd2"}','{}',1);
INSERT INTO "pins" VALUES('notes','prompts','','modern {}','{}','{}',2);
INSERT INTO "pins" VALUES('notes','tools','','modern {}','{"inbox": "sha256:f8b0d5b90433b4d140f7a9e5798766c8d09d53c5999d9d1114009a4692623fe2", "send": "sha256:555feccf94d34f10822ac282c01dde0d4b4cc36e7ba4551706861386422411f2", "clock": "sha256:6739090f35c4b690e43c638076a1581d48c3f58e02a080b6f06202b18b3e5235", "purge": "sha256:17e64aef13d39227d3fe8b933abdc526e3195a17bf1352c2508f01a938bb1990", "edit": "sha256:e3be3d60274ec90691209900cca8dd3b17d52dd137c083c955c4a4ffbbafe7ac"}','{}',2);
INSERT INTO "pins" VALUES('desk','instructions','','modern {}','{"instructions": "sha256:586939213dc9bc7419b04351957fe4f22f9e66bee1980b73bdaab4966b589cd2"}','{}',3);
INSERT INTO "pins" VALUES('desk','prompts','','modern {}','{}','{}',3);
INSERT INTO "pins" VALUES('desk','tools','','modern {}','{"inbox": "sha256:f8b0d5b90433b4d140f7a9e5798766c8d09d53c5999d9d1114009a4692623fe2", "send": "sha256:555feccf94d34f10822ac282c01dde0d4b4cc36e7ba4551706861386422411f2", "clock": "sha256:6739090f35c4b690e43c638076a1581d48c3f58e02a080b6f06202b18b3e5235", "purge": "sha256:17e64aef13d39227d3fe8b933abdc526e3195a17bf1352c2508f01a938bb1990", "edit": "sha256:e3be3d60274ec90691209900cca8dd3b17d52dd137c083c955c4a4ffbbafe7ac"}','{}',3);
INSERT INTO "pins" VALUES('desk','instructions','','legacy {}','{"instructions": "sha256:586939213dc9bc7419b04351957fe4f22f9e66bee1980b73bdaab4966b589cd2"}','{}',4);
INSERT INTO "pins" VALUES('desk','tools','','legacy {}','{"inbox": "sha256:f8b0d5b90433b4d140f7a9e5798766c8d09d53c5999d9d1114009a4692623fe2", "send": "sha256:555feccf94d34f10822ac282c01dde0d4b4cc36e7ba4551706861386422411f2", "clock": "sha256:6739090f35c4b690e43c638076a1581d48c3f58e02a080b6f06202b18b3e5235", "purge": "sha256:17e64aef13d39227d3fe8b933abdc526e3195a17bf1352c2508f01a938bb1990", "edit": "sha256:e3be3d60274ec90691209900cca8dd3b17d52dd137c083c955c4a4ffbbafe7ac"}','{}',5);
INSERT INTO "pins" VALUES('desk','prompts','','legacy {}','{}','{}',5);
INSERT INTO "pins" VALUES('mail','instructions','alice','modern {}','{"instructions": "sha256:586939213dc9bc7419b04351957fe4f22f9e66bee1980b73bdaab4966b589cd2"}','{}',8);
INSERT INTO "pins" VALUES('mail','prompts','alice','modern {}','{}','{}',9);
INSERT INTO "pins" VALUES('mail','tools','alice','modern {}','{"inbox": "sha256:f8b0d5b90433b4d140f7a9e5798766c8d09d53c5999d9d1114009a4692623fe2", "send": "sha256:555feccf94d34f10822ac282c01dde0d4b4cc36e7ba4551706861386422411f2", "clock": "sha256:6739090f35c4b690e43c638076a1581d48c3f58e02a080b6f06202b18b3e5235", "purge": "sha256:17e64aef13d39227d3fe8b933abdc526e3195a17bf1352c2508f01a938bb1990", "edit": "sha256:e3be3d60274ec90691209900cca8dd3b17d52dd137c083c955c4a4ffbbafe7ac"}','{}',9);
CREATE TABLE scim_members (
	group_id VARCHAR NOT NULL, 
	member_id VARCHAR NOT NULL, 
	CONSTRAINT pk_scim_members PRIMARY KEY (group_id, member_id)
);
CREATE TABLE scim_resources (
	id VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	external_id VARCHAR, 
	document JSON NOT NULL, 
	CONSTRAINT pk_scim_resources PRIMARY KEY (id)
);
CREATE TABLE taints (
	person VARCHAR NOT NULL, 
	client VARCHAR NOT NULL, 
	marks JSON NOT NULL, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_taints PRIMARY KEY (person, client)
);
INSERT INTO "taints" VALUES('alice','key-0726401aed6d','[["desk", "inbox", ["private", "untrusted"], 1798687629.2239957, "01a2ca231f939a4176fc866ad372"]]',11);
CREATE TABLE tickets (
	digest VARCHAR NOT NULL, 
	person VARCHAR, 
	sealed VARCHAR NOT NULL, 
	is_spent BOOLEAN NOT NULL, 
	expires_at FLOAT NOT NULL, 
	CONSTRAINT pk_tickets PRIMARY KEY (digest)
);
INSERT INTO "tickets" VALUES('8235679bbefb24b9c30ae7255974a06145bf0afb515e62334cde7712b77bb2b0','alice','f77bjGbzGIfZYOGuUIQtFsRSGZ6REpGZuloUmN1NyGVt3B5LdjLnvkX3ErT16Cgx4CeTBCXEbIkjMdXy0mYfavKdSddO5hQ7gKfNBR0j6vU',1,1.7986882266178953648e+09);
INSERT INTO "tickets" VALUES('476f02d819410edc6c2fc85c4c379b11eb97b504af92bc53a1cce565781735f8','alice','8tmLw1u3favAXaTbpO5U-bpO-htU2ogAFuqlIhR5Du_CafoFAs-kFqMaiCsinyalTFQwNgEFCDP_TlYoKPXPoa60N6JR0Md5Qwtl0g',0,1.7987308268464858532e+09);
INSERT INTO "tickets" VALUES('909e35945b5afe589500c6634246ce3829b8accc3ffe1de440d5bb49241fb100','alice','t6DcdlevmWdj5YYKIvkIslWvA9SBAkm2wx1S3VMTw0nEbRxju9fCu4AXyugqCibRJfXfTx1AL9IJ_hiQQT_rkj15V1Sv1F-8e2jyDt22iMx_XXga_oSOVTuEcWa_cWG8aXZFk1hPiuXRYv4wxbiA95hrAvRAxUeU3yh47RppJ5wtD2WXey66VHx20qUG7nZ8xWQFeicMP0vNWaCpoJCPE59-UUBlrY398oRJIVDv8N8PJZJ3m0sNiIVH7HUs4qaz11a2hCMudZA8OZCdg6UoEpy7IOZY_UVBwaBKSzeLUxF-POb1bhAqU51amJ2OAB2p9bYF7QofHyfWeKDuGYyRZ4Dn7GI2JJuYKKq6HZZfNpkkCHE-y6yVtBYARY_S',1,1.79868774844036841391e+09);
CREATE TABLE versions (
	id INTEGER NOT NULL, 
	last BIGINT NOT NULL, 
	CONSTRAINT pk_versions PRIMARY KEY (id)
);
INSERT INTO "versions" VALUES(1,16);
CREATE TABLE wrapped_keys (
	id VARCHAR NOT NULL, 
	purpose VARCHAR NOT NULL, 
	sealed VARCHAR NOT NULL, 
	retired_at FLOAT, 
	version BIGINT NOT NULL, 
	CONSTRAINT pk_wrapped_keys PRIMARY KEY (id)
);
INSERT INTO "wrapped_keys" VALUES('21e5d3086a27a455','vault','MZ_fZz8t2b1dUgqw9JFqi8id-FLRIk4veAS1I7YnCw213jU-CDtRcvlU1JgVZBkCanC9kZ6kQ7JApWHG7IoXkqw7lVsR1Qrvgyz4XhtRPohyr0mVmKUyTnzjWqkDZw',NULL,6);
INSERT INTO "wrapped_keys" VALUES('7fe94afb4ab58014','signing','67X0yuXr_9quaEMKb-QjLprYC7fdFgX5dP9HgbdaeMtaIP6510Sg-HMzC0B7yWihHIga2MTQku5pyfCEJLrvDmIdk2w7hz14iibsynhZJIDGMfeIJDQVXa3dz3i5lA',NULL,10);
CREATE INDEX ix_tickets_expires_at ON tickets (expires_at);
CREATE INDEX ix_tickets_person ON tickets (person);
CREATE INDEX ix_oauth_grants_regrouped_in ON oauth_grants (regrouped_in);
CREATE INDEX ix_oauth_grants_person ON oauth_grants (person);
CREATE INDEX ix_oauth_grants_revoked_in ON oauth_grants (revoked_in);
CREATE INDEX ix_identities_subject ON identities (subject);
CREATE INDEX ix_accounts_version ON accounts (version);
CREATE INDEX ix_scim_resources_external_id ON scim_resources (external_id);
CREATE INDEX ix_scim_resources_name ON scim_resources (name);
CREATE INDEX ix_scim_members_member_id ON scim_members (member_id);
CREATE INDEX ix_directory_names_version ON directory_names (version);
CREATE INDEX ix_directory_names_holder ON directory_names (holder);
CREATE INDEX ix_pins_version ON pins (version);
CREATE INDEX ix_taints_version ON taints (version);
CREATE INDEX ix_approvals_expires_at ON approvals (expires_at);
CREATE INDEX ix_approvals_person ON approvals (person);
CREATE INDEX ix_allowances_version ON allowances (version);
CREATE INDEX ix_allowances_person ON allowances (person);
COMMIT;
