import org.apache.curator.framework.CuratorFramework;

/** A use of one of Curator's recipes, which throws when its invariant breaks. */
interface Recipe {
    interface Round {
        void play(int number) throws Exception;
    }

    /** Prepares a contender, and returns what it does again and again. */
    Round join(CuratorFramework client) throws Exception;

    /**
     * Checks the outcome from a new session, after the last round. Each disconnection may have
     * made Curator repeat one write.
     */
    void judge(CuratorFramework judge, int disconnections) throws Exception;
}
