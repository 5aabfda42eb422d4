"""The words that inference knows. A word that is in no list is never evidence of a read."""

from tidegate.core.text import word_set

# Verbs

RETRIEVE_VERBS = word_set("""
    get list read search find fetch retrieve show view describe lookup inspect count query
    screenshot obtain obter obtem obtener obtiene listar lista buscar busca consultar consulta
    pesquisar pesquisa recuperar recupera retorna devuelve mostrar mostra muestra obtenir obtient
    rechercher recherche recupere recuperer lister liste afficher affiche abrufen suchen suche
    ottieni cerca elenca getir getirir listele listeler получить получает найти поиск список
""")
"""Verbs that plainly only get something, so they outweigh more doubt than other reading verbs do."""

READ_VERBS = RETRIEVE_VERBS | word_set("""
    return browse gather display look check explore discover explain summarize summarise compare
    diff analyze analyse identify detect determine estimate predict forecast recommend suggest
    validate verify preview peek grep glob ls cat tail whoami filter rank classify diagnose geocode
    locate enumerate recall wait echo greet think reason extract scrape lint scan calculate calc
    compute measure multiply divide subtract sum solve parse encode decode hash decompile
    disassemble tokenize simplify differentiate factorize roll calcular calcula calculer calcule
    berechnen hesapla verificar verifica analisar analizar
""")

DERIVE_VERBS = word_set("""
    convert transform translate format render encrypt decrypt evaluate assess visualize plot
    ask generate gen gera
""")
"""Verbs that only return what they work out, unless they are given something that is stored."""

WRITE_VERBS = word_set("""
    create add insert append prepend write save edit modify alter replace rewrite overwrite upsert
    set unset put rename move duplicate delete del rm remove erase destroy purge wipe clear clean
    cleanup prune truncate drop discard flush evict reset revert restore rollback undo redo send
    submit publish upload notify invite approve reject accept decline deny dismiss revoke assign
    attach detach enable disable activate toggle turn switch select configure setup initialize
    initialise init initiate install uninstall upgrade migrate apply execute exec invoke eval spawn
    kill terminate abort stop cancel pause resume restart reboot shutdown reload retry rerun connect
    disconnect reconnect login logout signin signup authenticate authorize register subscribe
    unsubscribe enroll join leave follow mute ban kick mark manage buy sell pay withdraw mint burn
    reserve reschedule renew rotate regenerate navigate goto click tap press swipe scroll hover drag
    fill interact checkout rebase clone memorize remember forget persist increment decrement consume
    acknowledge ack dequeue enqueue pop promote suspend provision allocate resize adjust bump claim
    redeem confirm finalize complete ingest inject emit dispatch ensure make mkdir touch chmod
    organize optimize repair refactor repost retweet upvote snooze archive trash drain cordon expose
    speak unzip decompress highlight annotate populate empty expire zoom receive borrow hide wake
    continue skip faucet airdrop criar cria crear crea creer cree erstellen atualizar atualiza
    actualizar actualiza modifier eliminar elimina excluir exclui deletar borrar remover supprimer
    supprime loschen enviar envia envoyer envoie senden adicionar agregar ajouter salvar guardar
    executar executa ejecutar ejecuta olustur sil gonder создать удалить отправить обновить
""")
"""Words that are writing verbs wherever they stand in a name."""

WRITE_VERBS_OR_NOUNS = word_set("""
    update change patch post reply comment forward share grant transfer deposit refund charge swap
    trade order book place bid stake sign vote like star pin label tag flag link lock block merge
    commit push pull fork stash copy import export download backup dump sync refresh store record
    log index cache build compile deploy release launch start run call trigger test schedule
    open close end finish play control handle process use fix scale mount bind train
    draft email mail message tweet broadcast alert request report track watch monitor split
    compress draw type input enter print new review rate resolve respond tell go
    capture load crawl step
""")
"""Words that write only when they are the verb: `post_comment` writes, and `get_post` does not."""

WEAK_WRITE_VERBS = word_set("""
    run execute download export request report test review track watch monitor print build process
    call draw split log index load start open use resolve make capture
""")
"""Writing verbs that are often used of a read too, so a reading name or `readOnlyHint` outweighs them."""

DOUBTFUL_WRITE_VERBS = word_set("""
    run download export report request review track watch monitor print process draw split index load capture
    generate
""")
"""Writing verbs that leave room for a person to say that the tool only reads, as in `run_report`."""

WRITE_PHRASES = {
    (first, second)
    for first, seconds in {
        "check": "in out off",
        "roll": "back out",
        "top": "up",
        "to": "file disk",
        "return": "to",
        "git": "fetch",
        "extract": "zip audio frames",
        "for": "sale",
    }.items()
    for second in seconds.split()
}
"""Pairs of words that mean a write, though neither word alone does."""

SIDE_EFFECT_VERBS = word_set("""
    create save write store delete remove modify overwrite send upload download install publish
    execute kill clear mark reset update
""")
"""Verbs that count as a write wherever a description says that the tool does them."""
SIDE_EFFECT_PARTICIPLES = word_set("saved marked removed deleted cleared consumed")
"""Participles that count as a write after `is`, `are` or `be`."""
STORAGE_PLACES = word_set("disk local directory folder file")
CONDITIONAL_WORDS = word_set("if whether that which can use optional optionally or instead")
"""Words that make a sentence about what a call may ask for or look for, and not about what always happens."""

LOOKUP_NOUNS = word_set("id name address domain handle dns redirect")
"""Nouns after which `resolve` means to look up."""

SEND_VERBS = word_set("send post forward notify email mail message sms dm")
PAY_VERBS = word_set("pay transfer send schedule make")
GRANT_VERBS = word_set("share invite grant")
DELIVERY_VERBS = SEND_VERBS | PAY_VERBS | GRANT_VERBS | {"add", "compose"}

# Other words of names and descriptions

CONJUNCTIONS = word_set("and or then also optionally automatically , / & e y et und ou")
FILLERS = word_set("""
    a an the this tool function endpoint method command api mcp use used it to for that which is
    will can you allow allows let lets help helps enable enables user users when need want please
    simple quick quickly automatically deprecated step description purpose perform performs take
    takes batch , /
""")
"""Words that may come before the verb of a description."""

READ_NOUNS = word_set("""
    info information detail details status stats statistics summary overview history metadata
    schema docs documentation help guide manual version health weather price prices quote quotes
    news trending top latest recent popular current ranking rankings balance logs metrics usage
    tree definition references calculator converter score analysis analytics
    time date random generator exists is has capabilities hello ping thinking reasoning
""")
"""Nouns that are weak evidence of a read, where no verb says more."""

WEAK_READ_VERBS = word_set("view list return show display")
"""Reading verbs that prove nothing in mid-sentence, where descriptions of actions use them too."""

GENERATE_VERBS = word_set("generate gen gera")
TRANSIENT_OUTPUTS = word_set("""
    chart diagram uuid guid id random password hash qr qrcode query sql text summary outline
    prompt html markdown name names quote joke ideas suggestions instructions commands example
""")
"""Things that a tool can generate without keeping them."""

LASTING_OUTPUTS = word_set("""
    image video audio speech voice music model document pdf website scene agent human
    token presigned signed share sharing shareable invite research
""")
"""Things that cost money, give access or outlast the call, once they are made or asked for."""

MATH_WORDS = word_set("""
    math mathematical arithmetic algebraic symbolic equation calculate calculates calculator
    numbers integers multiply
""")

REFERENCE_ARGS = word_set("id ids name range selector index")
"""Arguments that name something stored, which a tool may convert or format in place."""

MONEY = word_set("money payment transaction funds")
PEOPLE = word_set("user users member members participant participants attendee attendees collaborator")
SECRETS = word_set("secret password credential credentials mnemonic apikey privatekey accesstoken")

# Arguments

HOSTS = word_set("url urls href host hosts hostname endpoint website webpage webhook proxy dsn")
LIKELY_HOSTS = word_set("domain domains site server ip remote registry")
MAYBE_HOSTS = word_set("uri uris link links target targets address source src origin feed image repo repository")
HOST_MENTIONS = word_set("url urls http https host hostname website domain ip")
PROBE_WORDS = word_set("scan scanner scans probe ping traceroute nmap enumerate")
PROBE_TARGETS = word_set("target targets destination")
"""Arguments that name a host, in a tool that probes the network."""

SCRIPTS = word_set("""
    sql command commands cmd script shell javascript js graphql cypher gremlin sparql mutation
    stdin argv args arguments flags
""")
STEPS = word_set("actions steps operations pipeline")
"""Lists in which any entry may write, such as a browser's actions or a database's stages."""
QUERIES = word_set("query queries q statement statements where input")
SEARCH_TERMS = word_set("query queries q search keyword keywords term terms")
QUERY_LANGUAGES = word_set("""
    sql sqlite mysql postgres postgresql duckdb clickhouse bigquery snowflake graphql cypher
    gremlin sparql flux mssql mariadb oracle redshift athena trino
""")
"""Query languages that can write."""
READ_ONLY_LANGUAGES = word_set("""
    promql logql traceql jql cql kql soql nrql lucene natural semantic vector similarity
""")
DATABASES = word_set("database db warehouse graph")
TOPICS = QUERY_LANGUAGES | READ_ONLY_LANGUAGES | DATABASES | MATH_WORDS | {"query"}
"""Words that show what a `query` or an `expression` is, wherever a description mentions them."""
RUN_VERBS = word_set("execute executes executed run runs evaluate evaluates evaluated eval")

PATHS = word_set("path paths file files filename filepath dir directory folder cwd")
OUTPUTS = word_set("output out save dest destination export download write")
STORE_VERBS = word_set("save write store export download output persist")
STORE_PARTICIPLES = word_set("saved written stored exported downloaded")
WRITE_FLAGS = word_set("""
    save write overwrite delete remove clear fix apply commit create update install mark execute
    reset send publish persist store download kill upload notify purge consume ack autofix submit
""")
"""First words of a flag that turns a write on."""
CONFIRMATION_ARGS = word_set("dryrun confirm confirmation confirmed idempotencykey")
"""Arguments that only a tool that acts would take."""
PAGING = word_set("page limit offset cursor sort ordering query keyword keywords")
"""Words in argument names that are weak evidence of a read."""
CONTENTS = word_set("content contents body payload data value text message amount")

OPERATIONS = word_set("action actions operation operations op command cmd subcommand verb")
MODES = word_set("method mode type task")

RECIPIENTS = word_set("""
    to recipient recipients receiver payee beneficiary destination channel chat room conversation
    email emails phone user users username member members participants attendees invitees iban
    address addresses number group groups team domain url webhook
""")
CC_ARGS = word_set("cc bcc")
MESSAGE_FIELDS = word_set("""
    subject title body text message content html markdown caption note memo comment description
    reference format mime mode priority from sender name thread ts amount currency date time
    recurring permission role
""")
"""Last words of arguments that cannot change who gets a message, money or access."""

# Languages with no spaces between words

TRANSLATIONS = {
    word: english
    for english, words in {
        "get": "获取 获得 查看 查找 搜索 检索 列出 显示 读取 返回 獲取 查詢 搜尋 "
        "取得 検索 一覧 表示 返し 조회 검색 가져 반환",
        "calculate": "计算 分析 解析 统计 检查 验证 比较 诊断 扫描 計算 계산 분석",
        "query": "查询",
        "convert": "转换 翻译 変換 변환",
        "generate": "生成",
        "execute": "执行 运行",
        "database": "数据库",
        "write": "创建 新建 添加 新增 写入 保存 修改 编辑 删除 移除 清除 清空 发送 发布 上传 下载 "
        "启动 停止 安装 部署 点击 导出 导入 提交 取消 支付 建立 刪除 "
        "作成 追加 削除 送信 実行 変更 생성 추가 삭제 수정 전송 실행 저장",
        "update": "更新 设置 连接 打开 关闭 設定 设定",
        "and": "并 並 或 然后 して 하고",
    }.items()
    for word in words.split()
}
